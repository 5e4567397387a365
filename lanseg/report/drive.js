// Draws the charts of `drive`, and keeps their cursors and the video at one time.
const WINDOW = 60, LEFT = 46, RIGHT = 6, TOP = 17, BOTTOM = 20;
const KINDS = ["lane_change", "departure", "no_lane"];
const find = (selector) => document.querySelector(selector);
const video = find("video");
const colors = KINDS.map((kind) => getComputedStyle(find(`.${kind}`)).getPropertyValue("--kind"));

let hundredths = 0;
const times = drive.steps.map((step) => (hundredths += step) / 100);
const offsets = drive.offsets.map((offset) => (offset === null ? null : offset / 1000));
const furthest = offsets.reduce((most, offset) => Math.max(most, Math.abs(offset)), 0);
// The offset at the outer grid lines. Without metres, those are the lane's own lines.
const reach = drive.inMetres ? [0.1, 0.2, 0.5, 1, 1.5, 2].find((each) => furthest < 1.15 * each) ?? 3 : 0.5;
const amount = (offset, digits) =>
  drive.inMetres ? `${Math.abs(offset).toFixed(digits)} m` : `${Math.round(100 * Math.abs(offset))}%`;

function clock(seconds) {
  const [hours, minutes, rest] = [seconds / 3600, (seconds / 60) % 60, seconds % 60].map(Math.floor);
  const padded = (number) => String(number).padStart(2, "0");
  return `${hours ? `${hours}:${padded(minutes)}` : minutes}:${padded(rest)}`;
}

class Chart {
  constructor(box, span) {
    Object.assign(this, { box, span, start: 0 });
    // A finger may be about to scroll the page, so only a mouse drags.
    box.onclick = (event) => seek(this.timeAt(event));
    box.onpointermove = (event) => event.pointerType === "mouse" && event.buttons && seek(this.timeAt(event));
    new ResizeObserver(() => (this.draw(), show())).observe(box);
  }

  x(time) {
    return LEFT + ((time - this.start) / this.span) * (this.width - LEFT - RIGHT);
  }

  y(offset) {
    return TOP + ((1 + offset / (1.2 * reach)) / 2) * (this.height - TOP - BOTTOM);
  }

  timeAt(event) {
    const fraction = (event.clientX - this.box.getBoundingClientRect().left - LEFT) / (this.width - LEFT - RIGHT);
    return this.start + Math.min(Math.max(fraction, 0), 1) * this.span;
  }

  follow(time) {
    if (time < this.start || time > this.start + this.span) {
      this.start = Math.min(Math.max(time - this.span / 3, 0), drive.seconds - this.span);
      this.draw();
    }
    this.box.lastChild.style.left = `${this.x(time)}px`;
  }

  draw() {
    const canvas = this.box.firstChild, pen = canvas.getContext("2d");
    [this.width, this.height] = [this.box.clientWidth, this.box.clientHeight];
    [canvas.width, canvas.height] = [this.width * devicePixelRatio, this.height * devicePixelRatio];
    pen.scale(devicePixelRatio, devicePixelRatio);
    this.drawAxes(pen);
    pen.rect(LEFT, 0, this.width - LEFT - RIGHT, this.height - BOTTOM);
    pen.clip();
    this.drawEvents(pen);
    this.drawOffsets(pen);
  }

  drawAxes(pen) {
    const label = (words, x, y) => ((pen.fillStyle = "#5b6472"), pen.fillText(words, x, y));
    const rule = (...box) => ((pen.fillStyle = "#e5e8ee"), pen.fillRect(...box));
    Object.assign(pen, { font: "11px system-ui, sans-serif", textAlign: "right", textBaseline: "middle" });
    for (const [offset, side] of [[-reach, "left"], [0, ""], [reach, "right"]]) {
      rule(LEFT, this.y(offset), this.width - LEFT - RIGHT, 1);
      label(offset ? amount(offset, 1) : "centre", LEFT - 5, this.y(offset) - (side ? 5 : 0));
      label(side, LEFT - 5, this.y(offset) + 6);
    }
    const least = (this.span * 56) / (this.width - LEFT);
    const step = [1, 2, 5, 10, 15, 30, 60, 120, 300, 600, 900, 1800].find((each) => each >= least) ?? 3600 * Math.ceil(least / 3600);
    pen.textAlign = "center";
    for (let time = Math.ceil(this.start / step) * step; this.x(time) < this.width - 22; time += step) {
      rule(this.x(time), TOP, 1, this.height - TOP - BOTTOM);
      label(clock(time), this.x(time), this.height - BOTTOM / 2);
    }
  }

  drawEvents(pen) {
    for (const [kind, start, end] of drive.events) {
      const row = KINDS.indexOf(kind), width = this.x(end) - this.x(start);
      Object.assign(pen, { fillStyle: colors[row], globalAlpha: 1 });
      pen.fillRect(this.x(start), 5 * row + 1, Math.max(width, 1.5), 4);
      pen.globalAlpha = 0.18;
      pen.fillRect(this.x(start), TOP, width, this.height - TOP - BOTTOM);
    }
  }

  drawOffsets(pen) {
    const isDense = this.span > this.width / 2;
    Object.assign(pen, { strokeStyle: "#2563eb", globalAlpha: 1, lineWidth: isDense ? 0.5 : 1.6, lineJoin: "round" });
    pen.beginPath();
    times.forEach((time, index) => {
      const offset = offsets[index], before = offsets[index - 1] ?? null;
      if (offset === null || Math.abs(time - this.start - this.span / 2) > this.span / 2 + drive.longestStep) return;
      // In a lane change, the offset jumps from one side of a lane to the other side of the next.
      const isJump = offset * before < 0 && Math.abs(offset - before) > 1.2 * reach;
      const isJoined = before !== null && !isJump && time - times[index - 1] <= drive.longestStep;
      pen[isJoined ? "lineTo" : "moveTo"](this.x(time), this.y(offset));
    });
    pen.stroke();
  }
}

let now = 0;
const isLong = drive.seconds > 1.5 * WINDOW;
find("#detail").hidden = !isLong;
const charts = [new Chart(find("#whole"), drive.seconds), ...(isLong ? [new Chart(find("#detail"), WINDOW)] : [])];

function show() {
  charts.forEach((chart) => chart.follow(now));
  const index = Math.max(times.findLastIndex((time) => time <= now + 0.005), 0);
  const offset = now - times[index] > drive.longestStep ? null : offsets[index];
  const place = offset === null ? "no lane" : `${amount(offset, 2)} ${offset > 0 ? "right" : "left"}`;
  find("output").textContent = `${clock(now)} · ${place}`;
}

function seek(time) {
  now = time;
  if (video) video.currentTime = time;
  show();
}

if (video) {
  const followVideo = () => ((now = Math.min(video.currentTime, drive.seconds)), show());
  const whilePlaying = () => video.paused || (followVideo(), requestAnimationFrame(whilePlaying));
  const explain = () => ([video.hidden, find("#missing").hidden] = [true, false]);
  Object.assign(video, { onseeking: followVideo, onpause: followVideo, onplay: whilePlaying, onerror: explain });
  if (video.error) explain();
}
for (const row of document.querySelectorAll(".event")) {
  row.onclick = () => {
    seek(Number(row.value));
    (video && !video.hidden ? video : find("#whole")).scrollIntoView({ block: "nearest", behavior: "smooth" });
  };
}
find("select")?.addEventListener("change", ({ target }) => {
  for (const row of document.querySelectorAll(".event")) row.hidden = !row.classList.contains(target.value);
});
