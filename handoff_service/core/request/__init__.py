"""A request in no provider's format, and the labels and notes that Handoff writes into it."""
