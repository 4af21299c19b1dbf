"""Is the difference between two things real? Live pairs of workers, or two folders of stored rounds."""
