"""Picking the frames to label next, and handing them to a labelling tool with a model's lanes as a draft."""
