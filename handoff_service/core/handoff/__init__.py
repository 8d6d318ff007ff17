"""A handoff: the view of a thread for another provider's model, and the record of its delivery."""
