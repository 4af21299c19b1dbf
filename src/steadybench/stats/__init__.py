"""Statistics: plain numbers in and out."""
