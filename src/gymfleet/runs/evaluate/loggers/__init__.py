"""Sends each scored policy's figures and videos to TensorBoard and to Weights & Biases."""
