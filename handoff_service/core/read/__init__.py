"""Reading a thread back, with no store: slices of text, the ranking of a search, and the answers to a model's tools."""
