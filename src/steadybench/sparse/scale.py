"""Coordinates that voxels of one size cannot follow."""

from __future__ import annotations

import numpy as np

# A degree is 111 km, so in degrees even a slope of 0.3% is so many times as high as it is wide.
DEGREES_STEEPNESS = 300
FAR_STEEPNESS = 30  # is enough for a cloud that is small beside its distance from 0
MAX_FLAT_DEGREES = 0.1
COLLAPSED_CELLS, MIN_COLLAPSED_POINTS = 2, 100
MIN_STEPS = 4  # fewer may be round numbers
SAMPLED_POINTS = 10_000

_DEGREES = "x and y look like longitude and latitude in degrees: project them to metres, such as UTM"


def scale_fault(points: np.ndarray, voxel_size: float) -> str:
    """The cause and the fix, or nothing. `points` are finite."""
    sample = points[:: len(points) // SAMPLED_POINTS + 1]
    sample = sample[sample.any(1)]  # many sensors write a missing return as zeros
    if len(sample) < 2:
        return ""
    spans, reach = np.ptp(sample, axis=0), np.abs(sample[:, :2]).max(0)
    width = spans[:2].max()
    on_the_globe = reach.max() <= 360 and reach.min() <= 90 and reach.max() > max(1, 2 * width)
    is_collapsed = width < COLLAPSED_CELLS * voxel_size
    if on_the_globe and width > 0:
        is_steep = spans[2] > (FAR_STEEPNESS if width < reach.max() / 200 else DEGREES_STEEPNESS) * width
        is_speck = width < min(MAX_FLAT_DEGREES, reach.max() / 100) and reach.min() > 1
        if is_steep or (is_collapsed and is_speck and not width / 100 < spans[2] < 10 * width):
            return _DEGREES
    if is_collapsed and width > 0 and len(sample) >= MIN_COLLAPSED_POINTS:
        return (
            f"x and y span only {width:.3g}, at a voxel size of {voxel_size:g}: lower that, or project them to "
            "metres if they are longitude and latitude in degrees"
        )
    for axis, values in zip("xyz", sample.T, strict=True):
        step = float(np.spacing(np.float32(np.abs(values).min())))
        is_single = step > voxel_size and (values.astype(np.float32) == values).all()
        if is_single and (np.diff(np.unique(values)) == step).sum() >= MIN_STEPS:
            return (
                f"{axis} has steps of {step:g}, over the voxel size, as float32 has so far from 0: export it as "
                "float64, or near the origin"
            )
    return ""
