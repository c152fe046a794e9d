"""What programs use: `connect`, `launch` and the `Fleet` that they return."""
