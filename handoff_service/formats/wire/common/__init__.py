"""What the wire formats share: the reading loop, the normaliser, and the types that a format fills in."""
