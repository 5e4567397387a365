"""Exports a model for deployment, and checks that the export agrees with it."""
