"""How a slide was lit, apart from its tissue."""

import numpy as np

from napari_mshan.io.slide import Slide
from napari_mshan.models.chunks import sampled_batches
from napari_mshan.models.preprocessor import Preprocessor
from napari_mshan.spectra.basis import lamp_shapes
from napari_mshan.spectra.domain import Domain

BRIGHTEST = 0.03


def illumination(slide: Slide, preprocessor: Preprocessor, domain: Domain) -> list[float]:
    """The level and tilt of a slide's glass, of its white reference and of its dark one.

    The brightest pixels stand in for glass. A second, whitened fit discounts what tissue they hold.
    """
    sample = np.concatenate(
        [preprocessor.spectra(batch) for batch in sampled_batches(slide, preprocessor)]
    )
    brightness = (sample - domain.centre).mean(axis=1)
    glass = sample[brightness <= np.quantile(brightness, BRIGHTEST)].mean(axis=0) - domain.centre
    shapes = lamp_shapes(preprocessor.bands.axis)
    fits = [(shapes, glass), (shapes @ domain.whitening, glass @ domain.whitening)]
    for reference in (slide.fields[0].white, slide.fields[0].dark):
        levels = (
            np.nan_to_num(reference.sample()).mean(axis=1)[reference.bands]
            if reference
            else np.zeros(2)
        )
        fits.append((lamp_shapes(np.arange(len(levels))), np.log(np.abs(levels) + 1e-3)))
    return [
        float(term) for basis, spectrum in fits for term in np.linalg.lstsq(basis.T, spectrum)[0]
    ]
