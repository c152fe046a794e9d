"""What a simulator knows about engines: one file for each, and the back end that applies those in use."""
