"""Building and caching native code."""
