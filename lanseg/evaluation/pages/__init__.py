"""The parts that the pages of a run, of `eval` and of `compare` share."""
