"""The views as Python functions, with no server and no store."""
