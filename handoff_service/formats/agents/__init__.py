"""The coding agents: where each keeps its logs, how to read them, and how to start it."""
