"""Which frames are bad, why, and which labels look wrong."""
