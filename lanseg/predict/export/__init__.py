"""Writing a model for deployment, and proving that it agrees."""
