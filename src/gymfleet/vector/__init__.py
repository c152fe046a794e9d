"""Lock-step envs: `fleet.env` and `fleet.vector_env`."""
