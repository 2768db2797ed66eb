"""Each class's mean spectrum in a map, and the bands that separate the classes."""

from typing import NamedTuple

import numpy as np
from scipy.signal import find_peaks

from napari_mshan.models.preprocessor import FieldBatch, Preprocessor
from napari_mshan.spectra.resampling import Bands
from napari_mshan.teaching.label_map import LabelMap

SAMPLED_ROWS, LISTED_BANDS = 32, 3


class ClassSpectra(NamedTuple):
    bands: Bands
    quantity: str
    means: dict[int, np.ndarray]
    """(band,), for each label that the map holds."""
    deviations: dict[int, np.ndarray]
    separation: np.ndarray
    """(band,): the share of the variance that lies between the classes."""

    def best_bands(self) -> list[str]:
        """The highest peaks of the separation."""
        peaks = (
            find_peaks(np.pad(self.separation, 1), prominence=0.1 * self.separation.max())[0] - 1
        )
        best = peaks[np.argsort(-self.separation[peaks])][:LISTED_BANDS]
        named = "band {:.0f}" if self.bands.wavelengths is None else "{:.0f} nm"
        return [named.format(position) for position in self.bands.axis[best]]


def class_spectra(label_map: LabelMap, reader: Preprocessor) -> ClassSpectra:
    """From rows drawn in proportion to the class's pixels in them, whose means are unbiased."""
    parts, means, deviations = label_map.parts, {}, {}
    rows = np.array([(n, row) for n, part in enumerate(parts) for row in range(len(part.labels))])
    for label in label_map.classes:
        ends = np.concatenate([(part.labels == label).sum(axis=1) for part in parts]).cumsum()
        if not ends[-1]:
            continue
        drawn = rows[ends.searchsorted((np.arange(SAMPLED_ROWS) + 0.5) * ends[-1] / SAMPLED_ROWS)]
        moments = []
        for number in np.unique(drawn[:, 0]):
            (field, labels, _), chosen = parts[number], drawn[drawn[:, 0] == number, 1].tolist()
            values = np.exp(-reader.absorbance(FieldBatch(field), chosen)[0].numpy()) - reader.flare
            pixels = (row[mine] for row, mine in zip(values, labels[chosen] == label, strict=True))
            moments += [(row.mean(axis=0), (row**2).mean(axis=0)) for row in pixels]
        means[label], squares = np.mean(moments, axis=0, dtype=float)
        deviations[label] = np.sqrt((squares - means[label] ** 2).clip(0))
    separation = np.zeros(reader.bands.count)
    if means:
        between = np.var(list(means.values()), axis=0)
        separation = between / (between + np.mean(np.square(list(deviations.values())), 0) + 1e-12)
    quantity = "Transmittance" if reader.transmittance else "Counts"
    return ClassSpectra(reader.bands, quantity, means, deviations, separation)
