"""Writing a model for deployment, and checking that it agrees."""
