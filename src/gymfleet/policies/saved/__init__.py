"""Policies that are files: those of Stable-Baselines3, the RL Zoo, ONNX and LeRobot."""
