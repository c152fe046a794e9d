"""Where results go: a folder on a disk, or in a bucket. Nothing here needs a rename or an append."""
