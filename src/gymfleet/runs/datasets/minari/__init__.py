"""Datasets in Minari's format."""
