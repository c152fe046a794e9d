"""`evaluate.vary`: each policy plays the same episodes with one thing changed."""
