"""The tools that every importer uses to turn a file or a JSON value into items."""
