"""Moved to lanseg.predict.inputs. Delete this package once nothing imports it."""

from lanseg.predict.inputs import walk

__all__ = ["walk"]
