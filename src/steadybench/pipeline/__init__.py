"""From a config to jobs, and from their records to tables."""
