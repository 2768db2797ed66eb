"""Hotspots, verdicts and drawn regions as GeoJSON: for QuPath, and for the next training."""

from typing import Any

from napari_mshan.diagnosis.lesions import Lesions, verdict_polygon
from napari_mshan.io.geojson import field_features, from_napari
from napari_mshan.io.slide import Slide
from napari_mshan.review.draft import Draft, encloses, region_outline

HOTSPOT_COLOUR, REGION_COLOUR, NORMAL_COLOUR = (200, 0, 0), (0, 200, 0), (0, 110, 220)


def hotspot_collection(lesions: Lesions, draft: Draft | None = None) -> dict[str, Any]:
    """The hotspots that were not rejected, then the reviewer's regions.

    Points are (x, y) in the mosaic's or the scan's pixels, from its `crop`, as in QuPath.
    """
    result, features = lesions.result, []
    slide, description = result.slide, " ".join(["For research use.", *result.notes])
    unit = "µm" if slide.pixel_size else "px"
    for number, spot in lesions.counted.items():
        rings = [(ring - slide.crop)[:, ::-1].round(2).tolist() for ring in spot.outline]
        properties = {
            "objectType": "annotation",
            "name": f"Hotspot {number} in {slide.fields[spot.field].name}"
            + ", accepted" * bool(lesions.accepted[number - 1])
            + " (demonstration model)" * result.model.card.simulated,
            "classification": {"name": result.target, "color": list(HOTSPOT_COLOUR)},
            "measurements": {
                "Peak evidence": spot.peak,
                f"Area {unit}^2": spot.area,
                f"Max diameter {unit}": spot.diameter,
            },
            "metadata": {"ANNOTATION_DESCRIPTION": description},
        }
        geometry = {"type": "Polygon", "coordinates": rings}
        features.append({"type": "Feature", "geometry": geometry, "properties": properties})
    for drawn in _regions(slide, draft, draft.decision or "Region") if draft else []:
        drawn["properties"]["name"] = "Drawn by the reviewer"
        features.append(drawn)
    return {"type": "FeatureCollection", "features": features}


def annotations(slide: Slide, draft: Draft, normal: str) -> list[dict[str, Any]]:
    """Drawn regions and accepted hotspots are of the finding's class, and rejected ones normal."""
    if not draft.decision:
        return []
    features = _regions(slide, draft, draft.decision)
    for accepted, name, colour in (
        (True, draft.decision, HOTSPOT_COLOUR),
        (False, normal, NORMAL_COLOUR),
    ):
        polygons = [verdict_polygon(v) for v in draft.verdicts if v["accepted"] == accepted]
        features += field_features(slide, polygons, name, colour)
    return features


def _regions(slide: Slide, draft: Draft, name: str) -> list[dict[str, Any]]:
    polygons = (from_napari(region_outline(region)) for region in filter(encloses, draft.regions))
    return field_features(slide, polygons, name, REGION_COLOUR)
