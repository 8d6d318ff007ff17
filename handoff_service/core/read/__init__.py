"""Reading a thread back: the tools that the receiving model gets, slices of text, and search snippets."""
