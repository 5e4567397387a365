"""The model that ships in the package. docs/starter.md is its card. Imports no Paddle."""

from pathlib import Path

STARTER = Path(__file__).with_name("starter.safetensors")
"""A `lanelite` checkpoint, weights only, with the classes `background` and `lane`."""
