"""What a thread is made of: its items, their text, and the metadata that planning uses in place of that text."""
