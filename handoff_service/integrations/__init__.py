"""Adapters that fit a framework's request to the model which is about to get it. Each needs its framework's extra."""
