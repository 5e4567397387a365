"""Generated road scenes and drives with ground truth. The starter and the demo are trained on them."""

from lanseg.scenes.competition import generated_folder, render_scene, write_competition

__all__ = ["generated_folder", "render_scene", "write_competition"]
