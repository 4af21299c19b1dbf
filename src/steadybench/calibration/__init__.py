"""What a device can do at best: peak FLOP/s for each dtype, and bandwidth for each cache level."""
