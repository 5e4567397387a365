"""Moved to lanseg.predict.inputs. Delete this package once nothing imports it."""

from lanseg.predict.inputs import Input, find_inputs, walk

__all__ = ["Input", "find_inputs", "walk"]
