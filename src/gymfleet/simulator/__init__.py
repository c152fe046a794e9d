"""The process that holds envs. It needs only numpy, gymnasium and the codec."""
