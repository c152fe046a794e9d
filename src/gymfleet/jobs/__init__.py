"""Work that ends: `collect`, with its summary and report."""
