"""Checkpoint formats, each read into one architecture description and one weight layout."""
