"""Resolves the config, the data and the devices into a `RunPlan`."""
