"""From probabilities or a mask to lanes, from lanes to tracks, and from pixels to metres."""

from lanseg.lanes.extract import find_lanes
from lanseg.lanes.metres import Ruler
from lanseg.lanes.road import Lane, Road
from lanseg.lanes.tracing import trace_scores
from lanseg.lanes.tracks import Tracker

__all__ = ["Lane", "Road", "Ruler", "Tracker", "find_lanes", "trace_scores"]
