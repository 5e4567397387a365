"""`lanseg doctor`: describes a machine, and checks that it trains correctly."""
