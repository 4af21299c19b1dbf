"""Building and caching native code, and installing the builds of JAX and torch."""
