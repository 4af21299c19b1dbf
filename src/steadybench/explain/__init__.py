"""Where a point's time goes, and where it changed: `compare --explain` and the config's `profile`."""
