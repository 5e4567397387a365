"""Generated road scenes: the demo's data, and a stand-in for the competition's, which may not be passed on."""

from lanseg.scenes.folders import generated_folder, write_competition
from lanseg.scenes.render import render_scene

__all__ = ["generated_folder", "render_scene", "write_competition"]
