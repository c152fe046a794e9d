"""A worker: the agent that supervises its simulators, and what is set up before they start."""
