"""Reading, writing and hashing the files that users give and get."""
