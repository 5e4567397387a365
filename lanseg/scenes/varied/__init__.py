"""Scenes from any camera, on any road, in any light, with all paint in one class. The starter learns from these.

They aim to hold whatever a network could take for paint, and need not look real to a person.
"""

from lanseg.scenes.varied.render import Scene, render_varied

__all__ = ["Scene", "render_varied"]
