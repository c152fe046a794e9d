"""What a fleet costs, beside what its users would run instead. `make bench` runs them."""
