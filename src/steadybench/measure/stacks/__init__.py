"""In a worker: where a point's time goes, by call stack. None of it runs while a point is timed."""
