"""Metrics over a model and a data set."""
