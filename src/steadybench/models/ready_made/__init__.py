"""The formats of files that are ready for an engine, which runs them as they are."""
