"""What a header or a file's attributes say of a cube's values, in instruments' own spellings."""

import math
import re
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import numpy as np

from napari_mshan.errors import InputError
from napari_mshan.io.cube import Exposure, Gains

NO_DATA = ("dataignorevalue", "nodata", "nodatavalue", "fillvalue", "missingvalue", "ignorevalue")
WAVELENGTHS = {"wavelength", "wavelengths", "wl", "wls", "wave", "lambda", "lambdas", "nm", "bands"}
EXPOSURE = re.compile(r"(tint1?|itime|shutter|exposure|integration)(?:time|speed)?(ms|us|s)?")
MILLISECONDS = {"ms": 1, "us": 1e-3, "µs": 1e-3, "s": 1e3}
LEAST_DIVISOR = 100
"""A `scale_factor` multiplies, as in netCDF. One this large can only be meant to divide."""


def spelling(key: str) -> str:
    return re.sub(r"[\W_]", "", key.lower().replace("µ", "u"))


def is_wavelengths(name: str) -> bool:
    return re.sub(r"(?<=.)nm$|^(band|cent(er|re|ral))(?=wave)", "", spelling(name)) in WAVELENGTHS


def gains_of(path: Path, gain: Any, offset: Any, bands: int) -> Gains | None:
    """Each is None, one number, or one for each band."""
    try:
        terms = np.array(
            [
                np.broadcast_to(np.ravel(usual if given is None else given).astype(float), bands)
                for given, usual in ((gain, 1), (offset, 0))
            ]
        )
    except ValueError as error:
        raise InputError(f"{path}: its gains and offsets must be a number for each band") from error
    if not (np.abs(terms) < 1e30).all() or not terms[0].any():
        raise InputError(f"{path}: its gains and offsets must be finite, and the gains not all 0")
    return None if (terms == [[1], [0]]).all() else Gains(*map(tuple, terms.tolist()))


def exposure_of(keys: Mapping[str, Any]) -> Exposure | None:
    """`keys` are spelt by `spelling`."""
    for key, value in keys.items():
        if (named := EXPOSURE.fullmatch(key)) and (
            stated := re.match(r"[\s\[]*(\d+(?:[.,]\d+)?(?:e-?\d+)?)\s*([mµu]?s\b)?", str(value))
        ):
            time, unit = float(stated[1].replace(",", ".")), stated[2] or named[2]
            unit = unit or ("ms" if named[1].startswith(("tint", "shutter")) else None)
            if 0 < time < math.inf:
                gain = str(keys.get("gain", "")).strip()
                gain = gain.rstrip("0").rstrip(".") if "." in gain else gain
                return Exposure(time * MILLISECONDS.get(unit or "", 1), "ms" if unit else key, gain)
    return None


def from_attributes(path: Path, attributes: Mapping[str, Any], bands: int) -> dict[str, Any]:
    """The fields of a `Cube` that the attributes of HDF5, Zarr or TIFF give."""
    keys = {spelling(key): value for key, value in attributes.items()}
    gain, scale = keys.get("scalefactor"), keys.get("reflectancescalefactor")
    ignored = next((keys[key] for key in NO_DATA if key in keys), None)
    try:
        if gain is not None and np.size(gain) == 1 and _number(gain) >= LEAST_DIVISOR:
            gain, scale = None, gain
        scale, ignored = (None if value is None else _number(value) for value in (scale, ignored))
    except (TypeError, ValueError) as error:
        raise InputError(f"{path}: its scale or its no-data value is not a number") from error
    if scale is not None and not 0 < scale < math.inf:
        raise InputError(f"{path}: its scale must be positive, not {scale:g}")
    return {
        "gains": gains_of(path, keys.get("datagainvalues", gain), keys.get("addoffset"), bands),
        "scale": scale,
        "ignore_value": ignored,
        "exposure": exposure_of(keys),
    }


def as_stored(value: float | None, dtype: np.dtype) -> float | None:
    """A no-data value, rounded as the file's own copies of it were."""
    if value is None or dtype.kind != "f":
        return value
    with np.errstate(over="ignore"):
        return float(dtype.type(value))


def wavelengths_in(names: list[str]) -> np.ndarray | None:
    """From channels' names such as `550 nm`."""
    pattern = r"(?:.*?[\s_(-])?(\d{3,4}(?:\.\d+)?)\s*(?:nm|nanometers)\)?|(\d{3,4}(?:\.\d+)?)"
    matches = [re.fullmatch(pattern, name.strip(), re.I) for name in names]
    values = [float(match[1] or match[2]) for match in matches if match]
    return np.array(values) if len(values) == len(names) > 1 and min(values) >= 150 else None


def _number(value: Any) -> float:
    return float(np.asarray(value).item())
