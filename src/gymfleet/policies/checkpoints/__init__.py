"""The checkpoints that a pattern matches: finding them, and bringing one to where it loads."""
