"""One slide on one page."""

import unicodedata
from collections.abc import Sequence
from datetime import date
from typing import TYPE_CHECKING

import numpy as np
from matplotlib.figure import Figure, SubFigure
from matplotlib.text import Text

from napari_mshan.evaluation import plots
from napari_mshan.io.labels import same_finding
from napari_mshan.io.slide import Slide
from napari_mshan.review.fonts import printable
from napari_mshan.review.overview import draw_overview, frame, thumbnail
from napari_mshan.review.store import SignOff
from napari_mshan.spectra.description import describe
from napari_mshan.spectra.display import Display
from napari_mshan.spectra.measuring import SpectrumReader
from napari_mshan.spectra.quality import quality_findings

if TYPE_CHECKING:
    from napari_mshan.diagnosis.result import Result

A4 = (8.27, 11.69)
HOTSPOTS = 4
COLUMNS_AT_ONE_POINT = 860
"""How many Latin letters fit across the page, times the font size."""
AMBER = "#b35900"

Paragraph = tuple[str, int, int, str]
"""Its text, its font size, the most lines that it may take, and its colour."""


def pdf_report(slide: Slide, result: Result | None, signoffs: Sequence[SignOff]) -> bytes:
    slide = result.slide if result else slide  # a model may have cut a scan anew
    page, display = Figure(A4, layout="constrained"), Display(slide)
    page.get_layout_engine().set(rect=(0.05, 0.03, 0.9, 0.94))  # type: ignore[call-arg, union-attr]
    heading = _heading(slide, result, signoffs[-1] if signoffs else None)
    inches = min(0.2 + sum(_height(*paragraph[:3]) for paragraph in heading) / 72, 6)
    rest, spectra = 7.8 - inches, 0.002 if slide.scan else 0.3
    top, pictures, charts, bottom = page.subfigures(
        4, height_ratios=(inches, rest * (1 - spectra), rest * spectra, 3.2), squeeze=False
    ).flat
    _paragraphs(top, heading)
    _pictures(pictures, display, result)
    if not slide.scan:
        _plots(charts, display, result)
    about = [line for line in describe(slide)[1:] if line not in slide.notes]
    earlier = f" It follows {len(signoffs) - 1} earlier entries." * (len(signoffs) > 1)
    _paragraphs(
        bottom,
        [
            (
                "Sign-off. " + (str(signoffs[-1]) + earlier if signoffs else "None yet."),
                9,
                10,
                "black",
            ),
            (
                "Image quality. " + ("; ".join(quality_findings(slide)) or "No fault found") + ".",
                8,
                3,
                "black",
            ),
            (
                f"Slide. {'; '.join(about)}. Fingerprint {slide.fingerprint}.",
                8,
                3,
                "black",
            ),
            (_about_model(result) if result else "", 8, 3, "black"),
            (
                "For research use only; not a medical device. Made by napari-mshan on "
                f"{date.today()}.",
                8,
                1,
                AMBER,
            ),
        ],
    )
    for text in page.findobj(Text):
        shown, families = printable(text.get_text())
        text.set(text=shown, fontfamily=families, parse_math=False)
    return plots.to_bytes(page, "pdf", 200)


def _heading(slide: Slide, result: Result | None, signoff: SignOff | None) -> list[Paragraph]:
    """The reviewer's finding comes first. The model's call is labelled, and no note is cut."""
    signed = signoff.decision if signoff else None
    finding = f"Signed finding: {signed}" if signed else "Deferred" if signoff else "Not signed off"
    call = f"Model's call: {result.headline}" if result else "Not diagnosed by a model"
    paragraphs: list[Paragraph] = [
        (slide.name + " (simulated)" * slide.simulated, 12, 1, "black"),
        (finding, 15 if signed else 11, 2, "black"),
        (call, 11 if signed else 13, 3, "black"),
    ]
    if not result:
        return [*paragraphs, (" ".join(slide.notes), 8, 30, AMBER)]
    if signed and _disagree(signed, result):
        paragraphs.append(("The signed finding disagrees with the model's call.", 11, 1, AMBER))
    details = " ".join(filter(None, [result.probability_text, *result.reasons]))
    details = "\n".join(filter(None, [details, result.shares_text]))
    return [*paragraphs, (details, 9, 6, "black"), (" ".join(result.notes), 8, 30, AMBER)]


def _disagree(finding: str, result: Result) -> bool:
    classes = result.model.classes
    if result.call:
        return not same_finding(finding, result.call, classes)
    return result.positive and same_finding(finding, classes[0], classes)


def _about_model(result: Result) -> str:
    model = result.model
    known = model.card.validation
    tested = "It has not been validated."
    if "auc" in known:
        slides = f"{known['slides']:.0f} {'simulated ' * model.card.simulated}validation slides"
        share = f"{known['auc']:.1%}"
        tested = f"On {slides} it ranked a positive above a normal one {share} of the time (AUC)."
    checksum = model.checksum[:12]
    return f"Model. {model.name} ({model.card.settings.recipe.arch}, checksum {checksum}). {tested}"


def _pictures(part: SubFigure, display: Display, result: Result | None) -> None:
    slide, rgb = display.slide, display.rgb()
    spots = result.hotspots()[:HOTSPOTS] if result and result.valid else []
    grid = part.add_gridspec(HOTSPOTS, 2, width_ratios=(5, 1))
    overview = part.add_subplot(grid[:, 0] if spots else grid[:, :])
    draw_overview(overview, slide, rgb, result)
    for number, spot in enumerate(spots):
        field, (corner, size) = slide.fields[spot.field], frame(slide, spot)
        overview.annotate(
            str(number + 1),
            spot.box[0][::-1].tolist(),
            color="white",
            fontsize=8,
            bbox={"color": "black", "pad": 1},
        )
        axes = part.add_subplot(grid[number, 1])
        axes.imshow(thumbnail(slide, rgb, spot, 400), extent=(0, size[1], size[0], 0))
        ring = spot.outline[0] - corner
        axes.plot(
            ring[:, 1], ring[:, 0], color="#d00000", linewidth=0.7, scalex=False, scaley=False
        )
        axes.set_title(f"{number + 1}: {field.name[:16]}", fontsize=7, pad=2)
        axes.set_axis_off()


def _plots(part: SubFigure, display: Display, result: Result | None) -> None:
    spectrum_reader, (left, right) = SpectrumReader(display), part.subplots(1, 2)
    scale = spectrum_reader.scales[0]
    sample = np.ma.masked_invalid(spectrum_reader.sample(scale))
    curves: list[plots.Curve] = [
        ("whole slide", spectrum_reader.axis, sample.mean(axis=1), sample.std(axis=1))
    ]
    if result and result.valid and result.evidence_maps and result.band_attention is not None:
        if mean_spectrum := spectrum_reader.over(np.asarray(result.evidence_maps.image) > 0, scale):
            curves.append(("hotspots", spectrum_reader.axis, *mean_spectrum))
        plots.band_attention(
            right,
            result.model.card.acquisition.bands,
            result.band_attention,
            result.attention_title * result.rests_on_shape,
        )
        right.set(ylabel="Weight in the answer", yticks=[])
    else:
        right.set_axis_off()
    plots.spectra(left, curves, scale.capitalize())
    left.set(
        xlabel="Band" if display.wavelengths is None else "Wavelength (nm)",
        ylim=spectrum_reader.limits(scale),
    )
    for text in part.findobj(Text):
        text.set_fontsize(8)


def _height(text: str, size: int, most: int) -> float:
    """Of a paragraph, in points."""
    lines = len(_wrapped(printable(text)[0], COLUMNS_AT_ONE_POINT // size)[:most])
    return size * (1.25 * lines + 0.5) * bool(lines)


def _paragraphs(part: SubFigure, paragraphs: Sequence[Paragraph]) -> None:
    axes, down = part.subplots(), 0.0
    axes.set_axis_off()
    for text, size, most, colour in paragraphs:
        if lines := _wrapped(printable(text)[0], COLUMNS_AT_ONE_POINT // size):
            shown = "\n".join(lines[:most]) + " […]" * (len(lines) > most)
            axes.annotate(
                shown,
                (0, 1),
                (0, -down),
                "axes fraction",
                "offset points",
                va="top",
                fontsize=size,
                color=colour,
                in_layout=False,
            )
            down += _height(text, size, most)


def _wrapped(text: str, room: int) -> list[str]:
    """Like `textwrap`, which does not know that some letters are twice as wide as others."""
    lines, line, used = [], "", 0.0
    for letter in " ".join(text.split()):
        line += letter
        used += (
            1.8 if unicodedata.east_asian_width(letter) in "WF" else 1.25 if letter.isupper() else 1
        )
        if used >= room:
            head, _, tail = line.rpartition(" ") if " " in line[-20:] else (line, "", "")
            lines.append(head)
            line, used = tail, 1.2 * len(tail)
    return [*lines, line] if line else lines
