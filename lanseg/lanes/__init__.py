"""From probabilities or a mask to lanes, from lanes to tracks and events, and from pixels to metres."""

from lanseg.lanes.metres import Ruler
from lanseg.lanes.road import Event, Lane, Road
from lanseg.lanes.trace import Views, find_lanes, trace_scores
from lanseg.lanes.track import Tracker

__all__ = ["Event", "Lane", "Road", "Ruler", "Tracker", "Views", "find_lanes", "trace_scores"]
