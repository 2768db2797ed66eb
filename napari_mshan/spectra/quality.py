"""Faults of a field that need no model to find."""

from collections import defaultdict

import numpy as np

from napari_mshan.io.calibration import ALL, calibrated
from napari_mshan.io.cube import Cube, Modality, spread
from napari_mshan.io.slide import Slide
from napari_mshan.messages import listed
from napari_mshan.progress import Progress, silent, with_progress
from napari_mshan.spectra.basis import PixelStatistics

SATURATED_SHARE = 0.01
SATURATION_BANDS, REGRESSION_BANDS = 5, 9
"""The fewest bands from which clipping, and a band's noise, can be told."""
BLANK_CONTRAST = 0.004
NOISY_RATIO, NOISY_SHARE = 6, 0.05
"""A noisy band has this many times the median band's noise, and this share of its own level."""
BLURRED_BELOW = 0.03
"""Fine detail against coarse. A perfectly smooth picture gives 1/81."""
BLOCK = (24, 192)
CHECKED_TILES, BLURRED_TILES = 48, 0.1
"""How many of a scan's tiles are checked, and the share of them that may be blurred."""


def saturated_share(cube: Cube) -> float:
    """The share of sampled pixels that sit at the sensor's ceiling.

    Noise makes the highest value rare, so several bands of one pixel at that very value mean
    clipping, whatever the camera's bit depth. With few bands, pure white is only glass.
    """
    if cube.shape[0] < SATURATION_BANDS:
        return 0.0
    source = cube.raw or cube
    values = source.sample()[source.bands]
    values = (
        values[np.fmin.reduce(values, axis=1) < np.fmax.reduce(values, axis=1)]
        if _few_stuck(values)
        else values
    )
    clipped = values == np.max(values, initial=-np.inf, where=~np.isnan(values))
    return float((clipped.sum(axis=0) >= 3).mean())


def clipped_pixels(source: Cube, data: np.ndarray) -> np.ndarray:
    """(y, x): where two of the three brightest bands, which clip first, share the highest value.

    `data` is a block of the cube's stored values, (band, y, x).
    """
    lattice = data[:, :: max(1, data.shape[1] // 3), :: max(1, data.shape[2] // 8)]
    levels = np.where(np.isfinite(lattice), lattice, 0).mean(axis=(1, 2))
    levels[list(source.unusable)] = -np.inf
    planes = np.stack([data[band] for band in np.argsort(levels)[-3:]])
    if source.dtype.kind == "f" or source.ignore_value is not None:
        planes[~np.isfinite(planes) | (planes == source.ignore_value)] = 0
    ceiling = planes.max()
    clipped = (planes == ceiling).sum(axis=0, dtype=np.uint8) >= 2
    return clipped & (ceiling > 0 and np.count_nonzero(clipped) > 2)  # one may tie by chance


def _few_stuck(values: np.ndarray) -> bool:
    """One or two constant bands are dead bands, and would hide the true ceiling."""
    return bool((np.fmin.reduce(values, axis=1) == np.fmax.reduce(values, axis=1)).sum() < 3)


def bad_bands(cube: Cube) -> np.ndarray:
    """The stored bands that are dead or noisy. A blank field has none."""
    dead, noisy = _dead_and_noisy(_sampled_blocks(cube))
    return cube.bands[(dead | noisy) & ~dead.all()]


def _sampled_blocks(cube: Cube) -> np.ndarray:
    return np.stack([calibrated(cube, ALL, *where)[cube.bands] for where in _blocks(cube)], axis=1)


def _dead_and_noisy(blocks: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    pixels = blocks.reshape(len(blocks), -1)
    dead = ~(np.fmin.reduce(pixels, axis=1) < np.fmax.reduce(pixels, axis=1))
    live = pixels[~dead]
    live = live[:, np.isfinite(live).all(axis=0)]
    noisy = np.zeros_like(dead)
    if len(live) >= REGRESSION_BANDS and live.shape[1] > 4 * len(live):
        level = np.abs(np.median(live[:, ::8], axis=1)) + 1e-12
        noise = PixelStatistics([live.T[::2] / level], np.zeros((1, len(live)))).noise
        noisy[~dead] = noise > max(NOISY_RATIO * np.median(noise), NOISY_SHARE)
    return dead, noisy


def field_findings(cube: Cube) -> list[str]:
    blocks = _sampled_blocks(cube)
    dead, noisy = _dead_and_noisy(blocks)
    findings = ["saturated"] * (saturated_share(cube) > SATURATED_SHARE)
    if dead.all():
        return [*findings, "blank"]
    names = np.array(
        [
            f"{b + 1}" if cube.wavelengths is None else f"{cube.wavelengths[b]:.0f} nm"
            for b in cube.bands
        ]
    )
    findings += [
        f"{kind} bands ({listed(names[affected].tolist())})"
        for kind, affected in (("dead", dead), ("noisy", noisy))
        if affected.any()
    ]
    return findings + _structure(blocks[~dead & ~noisy])


def quality_findings(slide: Slide, progress: Progress = silent) -> list[str]:
    """One line for each fault, with the fields that have it."""
    if slide.modality is Modality.FEATURES:
        return []
    if slide.scan:
        tiles = spread(slide.fields, CHECKED_TILES)
        blurred = sum(
            "blurred" in field_findings(tile)
            for tile in with_progress(tiles, "Checking quality", progress)
        )
        return [f"Blurred: {blurred} of {len(tiles)} tiles checked"] * (
            blurred > BLURRED_TILES * len(tiles)
        )
    fields = defaultdict(list)
    for field in with_progress(slide.fields, "Checking quality", progress):
        for finding in field_findings(field):
            fields[finding].append(field.name)
    return [
        f"{finding.capitalize()}: "
        f"{'every field' if len(names) == len(slide.fields) > 1 else listed(names)}"
        for finding, names in fields.items()
    ]


def _blocks(cube: Cube) -> list[tuple[slice, slice]]:
    """Four blocks along a zigzag through the field."""
    height, width = (min(side, most) for side, most in zip(cube.shape[1:], BLOCK, strict=True))
    shares = ((0.1, 0.2), (0.37, 0.9), (0.63, 0.0), (0.9, 0.7))
    corners = {
        (int(y * (cube.shape[1] - height)), int(x * (cube.shape[2] - width))) for y, x in shares
    }
    return [np.s_[top : top + height, left : left + width] for top, left in sorted(corners)]


def _structure(blocks: np.ndarray) -> list[str]:
    """Whether (band, block, y, x) is bare glass or out of focus.

    Alternate bands give two pictures with the same tissue and independent noise, so the product of
    their details measures the tissue alone. Details run down the columns, along which a
    push-broom camera's stripes are constant.
    """
    if blocks.shape[2] < 12:
        return []
    halves = np.stack([blocks[::2].mean(axis=0), blocks[len(blocks) > 1 :: 2].mean(axis=0)])
    known = np.isfinite(halves)
    if not known.any():
        return []
    halves /= np.abs(halves[known].mean()) + 1e-12

    def energy(lag: int) -> float:
        bends = halves[:, :, 2 * lag :] - 2 * halves[:, :, lag:-lag] + halves[:, :, : -2 * lag]
        return float(np.nan_to_num(bends[0] * bends[1]).mean())

    steps = halves[:, :, 10:] - halves[:, :, :-10]
    if np.nan_to_num(steps[0] * steps[1]).mean() < BLANK_CONTRAST**2:
        return ["blank glass"]
    return ["blurred"] * (energy(1) < BLURRED_BELOW * energy(3))
