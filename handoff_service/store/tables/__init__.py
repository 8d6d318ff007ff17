"""The tables, one module each, in SQL that both databases run."""
