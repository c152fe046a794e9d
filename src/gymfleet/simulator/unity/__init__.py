"""Unity ML-Agents. Only `player` imports mlagents-envs."""
