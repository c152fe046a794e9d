"""What agents, simulators and runners say to each other: typed data, never pickles."""
