"""Correcting, in place, the artefacts of the camera and the glass."""

import torch
from torch import Tensor

from napari_mshan.spectra.mirroring import mirror_sources

LONGEST_GAP = 3
"""Bands. A longer run could hold a whole absorption peak."""


def fill_missing(pixels: Tensor) -> None:
    """Fill missing bands of (..., band) from their neighbours; a pixel with too few is NaN."""
    affected = ~pixels.sum(dim=-1).isfinite()
    spectra = pixels[affected]
    known, count = spectra.isfinite(), spectra.shape[1]
    index = torch.arange(count, device=pixels.device)
    before = torch.where(known, index, -1).cummax(1).values
    after = torch.where(known, index, count).flip(1).cummin(1).values.flip(1)
    before, after = (
        torch.where(before < 0, after, before),
        torch.where(after == count, before, after),
    )
    low, high = (spectra.gather(1, side.clamp(0, count - 1)) for side in (before, after))
    filled = torch.lerp(low, high, ((index - before) / (after - before).clamp(min=1)).clamp(0, 1))
    filled[known.sum(dim=1) * 2 < count] = torch.nan
    filled[(after - before).amax(dim=1) > LONGEST_GAP + 1] = torch.nan
    pixels[affected] = filled


def inpaint(components: Tensor, holes: Tensor) -> None:
    """Mirror each field's other pixels into its holes, (F, y, x), which leaves no edge."""
    for index in holes.flatten(1).any(dim=1).nonzero()[:, 0].tolist():
        hole = holes[index].cpu().numpy()
        if hole.all():
            components[index] = 0
            continue
        places, sources = mirror_sources(hole)
        components[index, *places] = components[index, *sources]


def ripple(resampler: Tensor, noise: Tensor) -> Tensor:
    """Weights of alternating sign on the stored bands.

    A smooth spectrum cancels under them, and a fault in any one band does not.
    """
    weights = resampler.abs() @ (1 / noise)
    weights[1::2] *= -1
    return weights


def repair_hot_pixels(components: Tensor, ripples: Tensor, deviations: float) -> Tensor:
    """Give a pixel that is hot or dead in one band the mean of its unaffected neighbours.

    Whitening amplifies such a pixel beyond any nest. `ripples` is (F, y, x), and so is the mask
    of those pixels, which is returned.
    """
    sample = ripples.flatten(1)[:, :: max(1, ripples[0].numel() // 2000) | 1]
    centre = sample.nanmedian(dim=1, keepdim=True).values
    spread = (sample - centre).abs().nanmedian(dim=1, keepdim=True).values
    spiked = ((ripples - centre[..., None]).abs_() > deviations * spread[..., None]) & (spread > 0)[
        ..., None
    ]
    if not spiked.any():
        return spiked
    field, y, x = (index[:, None] for index in spiked.nonzero(as_tuple=True))
    around = torch.arange(9, device=spiked.device)
    near = (
        field,
        (y + around // 3 - 1).clamp(0, spiked.shape[1] - 1),
        (x + around % 3 - 1).clamp(0, spiked.shape[2] - 1),
    )
    # Where every neighbour is affected, the ripple is the tissue's own.
    weights = (~spiked[near]).float() + 1e-6 * (around == 4)
    components[spiked] = (components[near] * weights[..., None]).sum(1) / weights.sum(1, True)
    return spiked
