"""The worklist as a table, and its sign-offs as a cohort for the next training."""

import os
from collections.abc import Sequence
from pathlib import Path

from napari_mshan.errors import InputError
from napari_mshan.io.columns import OPENING
from napari_mshan.io.geojson import collection
from napari_mshan.io.labels import class_key, is_misspelt, is_placeholder
from napari_mshan.io.outputs import slide_folder, write_outputs
from napari_mshan.io.slide import open_slide
from napari_mshan.io.tables import write_table
from napari_mshan.review.draft import Draft
from napari_mshan.review.outlines import annotations
from napari_mshan.review.store import SignOff, WorklistEntry
from napari_mshan.review.worklist import SlideStatus

HEADER = (
    *("slide", "patient", "call", "probability", "reasons", "notes", "error"),
    *("decision", "reviewer", "time", "comment", "blind", "model_at_signing", "call_at_signing"),
    *("accession", "model", "model_checksum"),
)


def export_worklist(
    path: Path, rows: Sequence[tuple[WorklistEntry, SlideStatus, SignOff | None]]
) -> None:
    """Each row comes with its latest sign-off."""
    table = []
    for listing, status, last in rows:
        row = {
            "slide": listing.path,
            "patient": listing.patient or (last and last.patient),
            "accession": listing.accession or (last and last.accession),
            "call": "" if status.error else status.verdict,
            "model": status.model_name,
            "model_checksum": status.model,
        } | {name: getattr(status, name) for name in ("probability", "reasons", "notes", "error")}
        if last:
            row |= {name: getattr(last, name) for name in ("reviewer", "time", "comment")} | {
                "decision": last.decision or "deferred",
                "blind": "yes" if last.blind else "no",
                "model_at_signing": last.model_checksum,
                "call_at_signing": last.model_call,
            }
        table.append([row.get(name) for name in HEADER])
    write_table(path, HEADER, table)


def export_cohort(
    path: Path,
    entries: Sequence[SignOff],
    listings: Sequence[WorklistEntry],
    classes: Sequence[str],
) -> tuple[int, int]:
    """Write each slide's latest finding, with its verdicts and regions in a folder beside it.

    Returns the number written, and the number left out: deferred, mistyped, moved or changed.
    """
    listed, folder = {listing.path: listing for listing in listings}, path.parent.resolve()
    latest = {entry.fingerprint or entry.path: entry for entry in entries}
    rows, outlines = [], {}
    for entry in latest.values():
        listing = listed.get(entry.path, WorklistEntry(entry.path))
        if not entry.decision or _is_mistyped(entry.decision, classes):
            continue
        try:
            slide = open_slide(entry.path, **listing.options)
            if slide.fingerprint != entry.fingerprint:
                continue
        except InputError:
            continue
        near = Path(entry.path).is_relative_to(folder)
        row = {
            "slide": os.path.relpath(entry.path, folder) if near else entry.path,
            "patient": listing.patient or entry.patient,
            "label": entry.decision,
        } | {key: listing.options.get(key) for key in OPENING}
        if features := annotations(slide, Draft.of(entry), classes[0]):
            row["annotations"] = name = f"{path.stem}-annotations/{slide_folder(slide)}.geojson"
            outlines[name] = collection(features)
        rows.append(row)
    if not rows:
        raise InputError("No slide has a sign-off with a class yet.")
    optional = (key for key in (*OPENING, "annotations") if any(row.get(key) for row in rows))
    header = ("slide", "patient", "label", *optional)
    write_outputs(folder, outlines)
    write_table(path, header, [[row.get(key) for key in header] for row in rows])
    return len(rows), len(latest) - len(rows)


def _is_mistyped(finding: str, classes: Sequence[str]) -> bool:
    """Release 0.1.0 stored whatever was typed."""
    return class_key(finding) not in map(class_key, classes) and (
        is_placeholder(finding) or any(is_misspelt(finding, name) for name in classes)
    )
