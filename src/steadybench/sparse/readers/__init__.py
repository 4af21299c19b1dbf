"""A reader for each kind of point-cloud file. Each gives (N, 3) float64, or raises ValueError with the cause."""
