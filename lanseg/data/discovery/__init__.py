"""Finding and pairing files, lists and splits."""
