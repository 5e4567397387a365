"""Describing a machine, and proving that it trains correctly."""
