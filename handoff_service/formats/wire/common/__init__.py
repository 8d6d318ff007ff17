"""What the wire formats share."""
