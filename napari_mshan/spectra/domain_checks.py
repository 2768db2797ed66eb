"""The checks, stored in a model, that withhold a call from a slide unlike its training data."""

from abc import abstractmethod
from collections.abc import Mapping, Sequence
from typing import Self

import numpy as np
from pydantic import BaseModel

from napari_mshan.io.cube import Modality
from napari_mshan.io.slide import Slide
from napari_mshan.messages import listed
from napari_mshan.spectra.domain import SlideStatistics
from napari_mshan.spectra.operating_range import (
    DEGRADATIONS,
    ORDINARY_TAIL,
    severities,
    severity,
    usual_limit,
)

Limits = dict[str, dict[str, float]]
"""Each check's fitted values, by its name."""


class DomainCheck(BaseModel, frozen=True):
    """Limits lie well clear of the known slides: at their very extremes, ordinary ones fail."""

    @classmethod
    @abstractmethod
    def fit(cls, slides: Sequence[Slide], statistics: Sequence[SlideStatistics]) -> Self:
        """From the training and validation slides."""

    @abstractmethod
    def reason(self, slide: Slide, statistics: SlideStatistics) -> str | None:
        """In plain words, how a slide fails the check."""


class SaturationCheck(DomainCheck, frozen=True):
    saturated: float

    @classmethod
    def fit(cls, slides: Sequence[Slide], statistics: Sequence[SlideStatistics]) -> Self:
        usual = np.quantile([max(known.saturated) for known in statistics], 0.9)
        return cls(saturated=float(np.clip(2 * usual, 0.05, 0.9)))

    def reason(self, slide: Slide, statistics: SlideStatistics) -> str | None:
        clipped = _fields_where(slide, np.greater(statistics.saturated, self.saturated))
        return (
            f"The camera is saturated, or the picture is blank, in {listed(clipped)}: up to "
            f"{max(statistics.saturated):.0%} of pixels are at one ceiling. Image it again."
            if clipped
            else None
        )


class BlankCheck(DomainCheck, frozen=True):
    spread: float
    saturated: float
    """A slide that is clipped in every field is left to the saturation check."""

    @classmethod
    def fit(cls, slides: Sequence[Slide], statistics: Sequence[SlideStatistics]) -> Self:
        plainest = min(max(known.spreads) for known in statistics)
        return cls(spread=plainest / 4, saturated=SaturationCheck.fit(slides, statistics).saturated)

    def reason(self, slide: Slide, statistics: SlideStatistics) -> str | None:
        if max(statistics.spreads) < self.spread and min(statistics.saturated) <= self.saturated:
            return "The slide shows almost no structure: it looks like blank glass, not tissue."
        return None


class DistanceCheck(DomainCheck, frozen=True):
    """Mahalanobis distances from the training pixels: each field's, and the slide's median's."""

    distance: float
    offset: float
    foreign_tiles: float = 0.05
    """The share of a scan that may be foreign: every scan has some ink, dirt or folds."""

    @classmethod
    def fit(cls, slides: Sequence[Slide], statistics: Sequence[SlideStatistics]) -> Self:
        return cls(
            distance=2 * max(max(known.distances) for known in statistics),
            offset=3 * max(known.offset for known in statistics),
        )

    def reason(self, slide: Slide, statistics: SlideStatistics) -> str | None:
        foreign = _fields_where(slide, ~np.less_equal(statistics.distances, self.distance))
        allowed = self.foreign_tiles * len(slide.fields) * bool(slide.scan)
        if len(foreign) <= allowed and statistics.offset <= self.offset:
            return None
        some = allowed < len(foreign) < len(slide.fields)
        return unlike(slide, foreign * some)


class RangeCheck(DomainCheck, frozen=True, extra="allow"):
    """The operating range: a limit for each of the `DEGRADATIONS`.

    It starts as the range of the known slides, and training widens it as far as the answers hold.
    """

    @classmethod
    def fit(cls, slides: Sequence[Slide], statistics: Sequence[SlideStatistics]) -> Self:
        limits = {}
        for name, degradation in DEGRADATIONS.items():
            values = np.array(
                [severity(name, *pair) for pair in zip(slides, statistics, strict=True)]
            )
            if np.isfinite(values).any():
                limits[name] = usual_limit(
                    values[np.isfinite(values)], degradation.least_spread, ORDINARY_TAIL
                )
        return cls(**limits)

    def reason(self, slide: Slide, statistics: SlideStatistics) -> str | None:
        for name, limit in self:
            if (failing := severities(name, slide, statistics) > limit).any():
                where = "the slide" if failing.all() else listed(_fields_where(slide, failing))
                return DEGRADATIONS[name].advice.format(where)
        return None


CHECKS: dict[str, type[DomainCheck]] = {
    "blank": BlankCheck,
    "saturation": SaturationCheck,
    "distance": DistanceCheck,
    "range": RangeCheck,
}
"""In the order tried. A model runs those that existed when it was trained."""


def fit_checks(slides: Sequence[Slide], statistics: Sequence[SlideStatistics]) -> Limits:
    return {name: check.fit(slides, statistics).model_dump() for name, check in CHECKS.items()}


def first_failure(
    limits: Mapping[str, dict], slide: Slide, statistics: SlideStatistics
) -> list[str]:
    reasons = (CHECKS[name](**values).reason(slide, statistics) for name, values in limits.items())
    return list(filter(None, reasons))[:1]


def unlike(slide: Slide, fields: Sequence[str] = ()) -> str:
    return (
        f"The {'colours' if slide.modality is Modality.PICTURE else 'spectra'} "
        f"{f'in {listed(fields)}' if fields else 'of this slide'} are unlike any that the model "
        "was trained on. The tissue, stain, camera or lamp may differ."
    )


def _fields_where(slide: Slide, failing: np.ndarray) -> list[str]:
    return [slide.fields[index].name for index in np.flatnonzero(failing).tolist()]
