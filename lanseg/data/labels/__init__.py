"""Masks, shapes, colours and class names."""
