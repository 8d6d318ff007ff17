"""Getting items into a thread: appends, imported logs and restored exports."""
