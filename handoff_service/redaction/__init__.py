"""Keeping secrets from a model: the rules, the scanner that applies them, and putting stand-ins in their place."""
