"""What the agents share: the `Agent` record, and the helpers for finding logs and for launching."""
