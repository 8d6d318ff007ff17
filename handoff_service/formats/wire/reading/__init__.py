"""Providers' requests and responses as items."""
