"""The stored form of measurements."""
