"""Reading and searching a stored thread, for programs and for the receiving model."""
