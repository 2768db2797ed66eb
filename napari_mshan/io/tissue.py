"""Telling tissue from glass in a scan's overview."""

import numpy as np

BLACK, WHITE = 90, 253
STAINED, PALE, FAINT = (0.07, 0.035), (0.04, 0.02), (0.015, 0.008)
"""The least optical density, and the least difference between those of two colours."""


def glass_colour(picture: np.ndarray) -> np.ndarray:
    """The slide's own background, which a lamp or the mounting may dim and tint.

    Pure white is the padding around what was scanned. Both stains of H&E absorb green the most.
    """
    sample = picture[::4, ::4].reshape(-1, 3).astype(int)
    darkest, lightest = sample.min(axis=1), sample.max(axis=1)
    neutral = sample[(darkest > 190) & (darkest < 255) & (lightest - darkest < 25)]
    unstained = sample[:, 1] >= sample[:, ::2].min(axis=1) - 20
    tinted = sample[unstained & (darkest > 100) & (darkest < WHITE) & (lightest - darkest < 90)]
    if len(tinted):
        tinted = tinted[(np.abs(tinted - np.median(tinted, axis=0)) < 12).all(axis=1)]
    # Beside much pure white, an even tint is a stain.
    if len(tinted) > max(4 * len(neutral), len(sample) / 10, (darkest >= WHITE).sum() / 4):
        return np.median(tinted, axis=0)
    return np.quantile(neutral, 0.75, axis=0) if len(neutral) else np.full(3, 245.0)


def stained(
    picture: np.ndarray, glass: np.ndarray, limits: tuple[float, float] = STAINED
) -> np.ndarray:
    """Which pixels of (y, x, 3) have colour. Glass, shadows and black ink have none."""
    tables = np.log((glass[:, None] + 16) / (np.arange(256) + 16), dtype=np.float32)
    red, green, blue = (table[picture[..., colour]] for colour, table in enumerate(tables))
    most, least = np.maximum(np.maximum(red, green), blue), np.minimum(np.minimum(red, green), blue)
    return (most > limits[0]) & (most - least > limits[1] * np.maximum(1, 2 * most)) & (least < 1.7)


def holes(picture: np.ndarray, tissue: np.ndarray, side: float) -> np.ndarray:
    """Where a scan lost part of its tissue: pure white, which touches tissue and is no padding.

    A hole has at least half the area of a tile, which is `side` pixels wide. Where the glass around
    the tissue is itself pure white, a hole is just as likely a lumen, and none is found.
    """
    from scipy import ndimage

    white = picture.min(axis=2) >= WHITE
    if not white.any():
        return white
    beside = ndimage.maximum_filter(tissue, 5) & ~tissue
    regions, count = ndimage.label(white)
    chosen = np.bincount(regions[white], minlength=count + 1) >= side**2 / 2
    chosen &= np.bincount(regions[beside], minlength=count + 1) > 0
    chosen[np.r_[regions[0], regions[-1], regions[:, 0], regions[:, -1]]] = False
    return chosen[regions] & (2 * (beside & white).sum() < (beside & ~white).sum())
