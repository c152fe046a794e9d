"""Policies that are files: a Stable-Baselines3 model, an RL Zoo folder, or an ONNX graph."""
