"""Whether one large job or thread slows the others, on both stores: `python -m benchmarks.scaling LOGS`."""
