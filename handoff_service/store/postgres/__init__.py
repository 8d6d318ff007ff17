"""What is particular to PostgreSQL: its connections and its text index."""
