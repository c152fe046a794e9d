"""Child processes, signals, memory and waiting. It knows neither Ray nor envs."""
