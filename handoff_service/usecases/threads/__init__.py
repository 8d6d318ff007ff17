"""Whole threads: creating, listing, branching, exporting and deleting them."""
