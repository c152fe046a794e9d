"""The processes around a simulator, in a pod or on a laptop: Ray nodes, displays, and their lifetimes."""
