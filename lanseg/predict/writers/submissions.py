"""Moved to lanseg.predict.submissions. Delete this package once nothing imports it."""

from lanseg.predict.submissions import CULANE_MOST_LANES, submission_ids, surest_lanes, tusimple_lanes

__all__ = ["CULANE_MOST_LANES", "submission_ids", "surest_lanes", "tusimple_lanes"]
