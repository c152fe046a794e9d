"""Envs that a trainer steps itself, and how they come by their simulators."""
