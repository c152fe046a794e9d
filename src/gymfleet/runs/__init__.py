"""Finite jobs: the Run, its folder, and the kinds of work that it does."""
