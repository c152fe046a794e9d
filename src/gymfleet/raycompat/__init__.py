"""All that depends on Ray's internals. Ray is pinned to one minor version because of it."""
