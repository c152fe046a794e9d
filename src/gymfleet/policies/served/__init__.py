"""A policy behind a websocket server, with one file for each protocol."""
