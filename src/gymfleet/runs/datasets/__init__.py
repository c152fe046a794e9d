"""Writes and reads what `collect` stores."""
