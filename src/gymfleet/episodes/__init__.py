"""Episodes as data: what a sampler delivers, and how one is recorded while it runs."""
