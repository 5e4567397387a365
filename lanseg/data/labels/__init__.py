"""Masks, shapes, colors and class names."""
