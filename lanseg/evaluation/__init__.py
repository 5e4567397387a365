"""Scoring a model, or files of predictions, against labels."""
