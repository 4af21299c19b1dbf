"""The one way from subjects to records: workers, their loop, keys, jobs and the supervisor."""
