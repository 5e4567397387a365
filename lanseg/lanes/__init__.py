"""From a mask to lanes."""

from lanseg.lanes.extract import find_lanes
from lanseg.lanes.road import Lane, Road

__all__ = ["Lane", "Road", "find_lanes"]
