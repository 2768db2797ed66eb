"""A case's report: who signed what, then each slide with the model's call and its measurements."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from datetime import date
from functools import cached_property
from typing import TYPE_CHECKING

from napari_mshan.diagnosis.lesions import Lesions
from napari_mshan.io.labels import same_finding
from napari_mshan.io.slide import Slide
from napari_mshan.models.devices import device_text
from napari_mshan.review import report_figures
from napari_mshan.review.draft import Draft, region_size
from napari_mshan.review.pages import Pages
from napari_mshan.review.store import SignOff
from napari_mshan.spectra.description import describe
from napari_mshan.spectra.display import Display
from napari_mshan.spectra.quality import quality_findings

if TYPE_CHECKING:
    from napari_mshan.diagnosis.result import Result

AMBER = "#b35900"


@dataclass(frozen=True, eq=False)
class SlideReview:
    name: str
    slide: Slide | None
    result: Result | None
    history: Sequence[SignOff]
    draft: Draft
    """What is on screen for the slide."""
    error: str = ""
    """Why there is no slide."""

    @property
    def last(self) -> SignOff | None:
        return self.history[-1] if self.history else None

    @cached_property
    def lesions(self) -> Lesions | None:
        if not (self.result and self.result.valid):
            return None
        return Lesions.of(self.result, self.draft.threshold, self.draft.verdicts)

    @property
    def amended(self) -> bool:
        return any(entry.decision for entry in self.history[:-1])

    @property
    def finding(self) -> str:
        if not (self.last and self.last.decision):
            return "UNSIGNED: " + ("deferred" if self.last else "no finding has been signed")
        return f"Signed finding: {self.last.decision}" + " (AMENDED)" * self.amended

    @property
    def disagreement(self) -> str:
        finding = self.last and self.last.decision
        differs = bool(finding and self.result and _disagree(finding, self.result))
        return "The signed finding disagrees with the model's call." * differs

    @property
    def signature(self) -> str:
        last = self.last
        return f"Reviewer: {last.reviewer}, {last.when}{', blind' * last.blind}" if last else ""


def pdf_report(reviews: Sequence[SlideReview]) -> bytes:
    """The slides are those of one case."""
    pages, first = Pages(), reviews[0].draft
    case = (
        f"Patient: {first.patient or 'not stated'}. Accession: {first.accession or 'not stated'}."
    )
    pages.text(case, 13, bold=True)
    if len(reviews) > 1:
        unsigned = sum(not (review.last and review.last.decision) for review in reviews)
        pages.text(
            f"A case of {len(reviews)} slides." + f" {unsigned} UNSIGNED." * bool(unsigned), 11
        )
        for review in reviews:
            pages.heading(f"{review.name}. {review.finding}")
            pages.text(review.signature)
            pages.text(review.error, colour=AMBER)
            if review.result:
                pages.text(f"Model's call: {review.result.headline}")
                pages.text(review.disagreement, colour=AMBER)
                pages.text(review.lesions.summary if review.lesions else "")
        cautions = (note for r in reviews if r.result for note in r.result.model.card.cautions)
        pages.text(" ".join(dict.fromkeys(cautions)), 8, AMBER)
    for review in reviews:
        if len(reviews) > 1:
            pages.new_page()
        _slide(pages, review)
    made = f"Made by napari-mshan on {date.today()}."
    return pages.to_pdf(f"{case} For research use only; not a medical device. {made}")


def _slide(pages: Pages, review: SlideReview) -> None:
    result, draft, last = review.result, review.draft, review.last
    slide = result.slide if result else review.slide  # a model may have cut a scan anew
    pages.text(f"Slide: {review.name}" + " (simulated)" * bool(slide and slide.simulated), 11)
    pages.text(review.signature, 11)
    pages.text(review.finding, 14, "black" if last and last.decision else AMBER, bold=True)
    pages.text(f"Comment: {last.comment}" if last and last.comment else "", 10)
    _unsigned_changes(pages, review)
    if not slide:
        pages.text(f"The slide could not be read. {review.error}", colour=AMBER)
        return
    _call(pages, review, slide)
    display = Display(slide)
    report_figures.overview(pages, display, result, review.lesions, draft.regions)
    sizes = (region_size(region, slide.pixel_size) for region in draft.regions)
    if drawn := "; ".join(f"R{number}: {size}" for number, size in enumerate(sizes, 1)):
        pages.text(f"The reviewer's regions and rulers, in blue. {drawn}.")
    if review.lesions:
        report_figures.hotspots(pages, display, review.lesions)
    if not slide.scan:
        report_figures.spectra(pages, display, result, review.lesions)
    if review.history[:-1]:
        pages.heading("Earlier entries")
        pages.text("\n".join(map(str, reversed(review.history[:-1]))))
    about = [line for line in describe(slide)[1:] if line not in slide.notes]
    pages.text(f"Image quality. {'; '.join(quality_findings(slide)) or 'No fault found'}.", 8)
    pages.text(f"Slide. {'; '.join(about)}. Fingerprint {slide.fingerprint}.", 8)
    pages.text(_about_model(result) if result else "", 8)


def _unsigned_changes(pages: Pages, review: SlideReview) -> None:
    draft, signed = review.draft, Draft.of(review.last)
    if draft.comment != signed.comment and draft.comment:
        pages.text(f"Comment, not signed: {draft.comment}", 10)
    named = replace(
        signed,
        patient=signed.patient or draft.patient,
        accession=signed.accession or draft.accession,
    )
    if review.last and (changed := [k for k, v in vars(named).items() if v != vars(draft)[k]]):
        what = ", ".join(changed).replace("decision", "finding")
        pages.text(f"Changed since this entry, and NOT SIGNED: {what}.", 10, AMBER)


def _call(pages: Pages, review: SlideReview, slide: Slide) -> None:
    result, last = review.result, review.last
    if not result:
        pages.heading("Not diagnosed by a model")
        pages.text(" ".join(slide.notes), 8, AMBER)
        return
    pages.heading(f"Model's call: {result.headline}")
    pages.text(review.disagreement, 10, AMBER, bold=True)
    if last and last.model_checksum not in (None, result.model.checksum):
        pages.text(f"It was signed beside another model's answer: {last.model_call or 'no call'}.")
    for text in (result.probability_text, " ".join(result.reasons), result.shares_text):
        pages.text(text)
    if review.lesions:
        pages.text(f"{review.lesions.summary} {result.unassessed_text}")
    pages.text(" ".join(result.notes), 8, AMBER)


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
    facts = f"{model.card.settings.recipe.arch}, checksum {model.checksum[:12]}"
    return f"Model. {model.name} ({facts}), run on {device_text(result.device)}. {tested}"
