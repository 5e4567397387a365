"""What the user asked for: every setting, and the layers that it is read from."""
