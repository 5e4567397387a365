"""From the config, the data and the devices to a plan with no open choice."""
