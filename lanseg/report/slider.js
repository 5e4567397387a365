const slider = document.getElementById("slider");
function showSlide() {
  const slides = [...document.getElementById("slides").children];
  slides.forEach((slide, index) => { slide.hidden = index !== slider.valueAsNumber; });
  document.getElementById("step").value = slides[slider.valueAsNumber].alt;
}
if (slider) {
  slider.addEventListener("input", showSlide);
  // A browser may put the slider back where it was before a reload.
  addEventListener("pageshow", showSlide);
}
