"""A slide in a few lines, for `mshan info` and the dock."""

from collections.abc import Iterable

from napari_mshan.io.bag import FeatureBag
from napari_mshan.io.calibration import describe_calibration
from napari_mshan.io.cube import Cube
from napari_mshan.io.slide import Slide
from napari_mshan.io.tiles import TILE


def describe(slide: Slide) -> list[str]:
    fields = slide.fields
    size = f"Pixel size: {f'{slide.pixel_size:g} µm' if slide.pixel_size else 'not stated'}"
    if isinstance(scan := slide.scan, FeatureBag):
        return [
            slide.name,
            f"A feature bag: {len(fields):,} tile{'s' * (len(fields) > 1)} of {scan.width} features"
            + f", from {scan.encoder}" * bool(scan.encoder),
            "Its colours are the features' principal components, not the tissue's",
            size,
        ]
    if scan:
        levels = f"{len(scan.levels)} level{'s' * (len(scan.levels) > 1)}"
        return [
            slide.name,
            f"A colour scan of {scan.shape[0]}×{scan.shape[1]} pixels, in {levels}",
            f"{len(fields):,} tile{'s' * (len(fields) > 1)} of tissue: {TILE}×{TILE} pixels of "
            f"{slide.resolution:g} µm",
            *["Outlines count from its bounds, at x={1}, y={0}".format(*slide.crop)]
            * any(slide.crop),
            *slide.notes,
            size,
        ]
    skipped = [name for field in fields for name in field.skipped]
    sizes = _distinct(f"{f.shape[1]}×{f.shape[2]} pixels of {f.dtype.name}" for f in fields)
    return [
        slide.name + " (simulated)" * slide.simulated,
        f"{len(fields)} field{'s' * (len(fields) > 1)}: {sizes}",
        _distinct(map(_bands, fields)),
        f"Values: {_distinct(map(describe_calibration, fields))}",
        *slide.notes,
        *[f"Skipped inside its files: {_distinct(skipped)}"] * bool(skipped),
        size,
    ]


def _bands(field: Cube) -> str:
    nm = field.wavelengths
    span = "no wavelengths" if nm is None else f"{nm.min():.0f}–{nm.max():.0f} nm"
    return f"{field.shape[0]} bands, {span}" + f", {len(field.bad_bands)} marked bad" * bool(
        field.bad_bands
    )


def _distinct(descriptions: Iterable[str]) -> str:
    distinct = list(dict.fromkeys(descriptions))
    return "; ".join(distinct[:3]) + f"; and {len(distinct) - 3} more" * (len(distinct) > 3)
