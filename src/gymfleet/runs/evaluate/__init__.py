"""Scores policies on the same episodes, and says which is better."""
