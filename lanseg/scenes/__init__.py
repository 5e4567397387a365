"""Generated road scenes and drives with known truth: the starter learns from them, and the demo trains on them."""

from lanseg.scenes.competition import generated_folder, render_scene, write_competition

__all__ = ["generated_folder", "render_scene", "write_competition"]
