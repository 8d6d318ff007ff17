"""Handoffs of a stored thread: preparing one, and recording its delivery."""
