"""What is particular to SQLite: its connections, its file and its text index."""
