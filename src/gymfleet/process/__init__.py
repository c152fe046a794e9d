"""Child processes, signals, memory and waiting, with no knowledge of Ray or envs."""
