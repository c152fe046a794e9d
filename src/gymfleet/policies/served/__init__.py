"""A policy behind a server, with one file for each protocol."""
