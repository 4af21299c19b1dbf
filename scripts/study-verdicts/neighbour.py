"""A bursty neighbour: one thread that is busy about half of the time, computing and copying in turn."""

import os
import random
import time

import numpy as np

BURST_S = (0.05, 1.0)  # the range of bursts and of pauses: from a few samples long to a whole pair's turns

if __name__ == "__main__":
    parent = os.getppid()
    small, large = np.ones(50_000), np.ones((2, 6_000_000))
    while os.getppid() == parent:
        end = time.monotonic() + random.uniform(*BURST_S)
        copying = random.random() < 0.5
        while time.monotonic() < end:
            np.copyto(large[0], large[1]) if copying else np.sin(small)
        time.sleep(random.uniform(*BURST_S))
