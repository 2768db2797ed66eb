"""The text of an ENVI header, as instruments and people write it."""

import json
import math
import re
from pathlib import Path

import numpy as np

from napari_mshan.errors import InputError
from napari_mshan.io.cube import Exposure, Gains
from napari_mshan.io.stated import NO_DATA, exposure_of, gains_of, spelling

MAX_HEADER_BYTES = 4_000_000
NANOMETRES_PER = {"nm": 1.0, "nanomet": 1.0, "um": 1e3, "µm": 1e3, "μm": 1e3, "micro": 1e3,
                  "mm": 1e6, "millimet": 1e6, "cm": 1e7, "centimet": 1e7, "met": 1e9, "m": 1e9,
                  "angstrom": 0.1}  # fmt: skip
FIRST_BAND_NM, LAST_BAND_NM = (150, 1500), 2700
"""With no stated unit, only a list that fits these is taken for wavelengths."""
WAVELENGTH_KEYS = ("wavelength", "wavelengths", "wavelength (nm)", "band centers")
LAYOUT = ("samples", "lines", "bands", "data type", "interleave", "byte order", "header offset")


class Header:
    """The keys of one header, in lower case, with typed access that names any fault."""

    def __init__(self, path: Path) -> None:
        self.path = path
        with path.open("rb") as file:
            raw = file.read(MAX_HEADER_BYTES + 1)
        lines = iter(raw.decode(json.detect_encoding(raw), "replace").strip().splitlines())
        if not next(lines, "").upper().startswith("ENVI"):
            raise self.fault("not an ENVI header: its first line must be 'ENVI'")
        if len(raw) > MAX_HEADER_BYTES:
            raise self.fault(f"the header is past the limit of {MAX_HEADER_BYTES:,} bytes")
        self.keys: dict[str, str] = {}
        for line in lines:
            key, equals, value = line.partition("=")
            key, value = " ".join(key.lower().replace("_", " ").split()), value.strip()
            if not equals or key.startswith(";"):
                continue
            if value.startswith("{"):
                parts = [value[1:]]
                while "}" not in parts[-1]:
                    following = next(lines, None)
                    if following is None:
                        raise self.fault(f"the brace after '{key}' is never closed")
                    if "}" in following or not following.lstrip().startswith(";"):
                        parts.append(following)
                value = "\n".join(parts).rpartition("}")[0].strip()
            if self.keys.setdefault(key, value) != value and key in (*LAYOUT, "wavelength"):
                raise self.fault(f"the key '{key}' is given twice, with different values")

    def fault(self, cause: str) -> InputError:
        return InputError(f"{self.path}: {cause}")

    def text(self, key: str) -> str:
        return self.keys.get(key, "")

    def whole(self, key: str, *, default: int | None = None, least: int = 0) -> int:
        value = self.text(key).partition(";")[0].strip()
        if not value:
            if default is None:
                raise self.fault(f"the key '{key}' is missing")
            return default
        if not re.fullmatch(r"[0-9]{1,18}(\.0*)?", value) or int(value.split(".")[0]) < least:
            raise self.fault(f"'{key}' must be a whole number of {least} or more, not {value!r}")
        return int(value.split(".")[0])

    def number(self, key: str) -> float | None:
        return self._parse(key, self.text(key)) if self.text(key) else None

    def per_band(self, key: str, bands: int) -> np.ndarray | None:
        """A list with one number for each band, written with decimal points or decimal commas."""
        text = self.text(key).strip(",; \t\n")
        if not text:
            return None
        items = re.split(r"[\s;]*,\s[\s,]*|\s[\s;]*,?|;\s*", " ".join(text.split()))
        decimal_commas = len(items) > 1 and all(re.fullmatch(r"\d+(,\d+)?", i) for i in items)
        if not (decimal_commas and len(items) == bands):
            items = re.split(r"[\s,;]+", text)
        if len(items) != bands:
            raise self.fault(f"'{key}' lists {len(items)} values for {bands} bands")
        return np.array([self._parse(key, item) for item in items])

    def wavelengths(self, bands: int) -> np.ndarray | None:
        """Band centres in nanometres, or None where the header gives none that are certain."""
        key = next((key for key in WAVELENGTH_KEYS if self.text(key)), "")
        values = self.per_band(key, bands)
        if values is None:
            names = [
                re.match(r"\s*(\d{3,4}(\.\d+)?)\b", n) for n in self.text("band names").split(",")
            ]
            values = np.array([float(name[1]) for name in names if name])
            if len(values) != bands:
                return None
        unit = self.text("wavelength units").lower()
        if unit.startswith("index") or np.array_equal(values - (values[0] == 1), range(bands)):
            return None
        if not (np.isfinite(values) & (values > 0)).all():
            raise self.fault("every 'wavelength' must be a positive number")
        if unit.startswith(("wavenumber", "cm-1", "1/cm")):
            return 1e7 / values
        if factor := nanometres_per(unit):
            return values * factor
        for guess in (values, values * 1e3):
            if FIRST_BAND_NM[0] <= guess.min() <= FIRST_BAND_NM[1] and guess.max() <= LAST_BAND_NM:
                return guess
        return None

    def gains(self, bands: int) -> tuple[Gains | None, float | None]:
        """Also the value of a transmittance of 1 after them, where that is stated."""
        scale = self.number("reflectance scale factor")
        if scale is not None and not 0 < scale < math.inf:
            raise self.fault(f"'reflectance scale factor' must be positive, not {scale:g}")
        for kind in ("data reflectance", "data"):
            keys = (f"{kind} gain values", f"{kind} offset values")
            terms = (
                self.per_band(k, bands if re.search(r"[,\s]", self.text(k)) else 1) for k in keys
            )
            if gains := gains_of(self.path, next(terms), next(terms), bands):
                # Some programs state one scaling in both ways.
                twice = scale and np.allclose(np.multiply(gains.gain, scale), 1)
                return gains, 1.0 if kind != "data" or twice else scale
        return None, scale

    def ignore_value(self) -> float | None:
        key = next((key for key in self.keys if spelling(key) in NO_DATA), "")
        return self.number(key)

    def exposure(self) -> Exposure | None:
        """Some cameras put it in the description. Radiance already allows for it."""
        description = self.text("description")
        if re.search(r"radian|radiometric", f"{description} {self.path.name}", re.I):
            return None
        described = re.findall(r"([A-Za-z][\w ()]*?)\s*[=: ]\s*(\d[^\n,]*)", description)
        return exposure_of({spelling(k): value for k, value in (*described, *self.keys.items())})

    def pixel_size(self) -> float | None:
        """Micrometres, from `pixel size = {x, y, units=...}`. ENVI's default unit is the metre."""
        sizes, _, unit = self.text("pixel size").lower().partition("units")
        values = [self._parse("pixel size", item) for item in re.findall(r"[^\s,]+", sizes)]
        if not values or not all(0 < value < math.inf for value in values):
            return None
        factor = nanometres_per(unit.strip("= ")) or (1e9 if values[0] < 1e-3 else None)
        square = math.isclose(min(values), max(values), rel_tol=0.05)
        return float(f"{values[0] * factor / 1e3:.9g}") if factor and square else None

    def _parse(self, key: str, item: str) -> float:
        try:
            return float(item.replace(",", "."))
        except ValueError:
            raise self.fault(f"'{key}' holds {item[:40]!r}, which is not a number") from None


def nanometres_per(unit: str) -> float | None:
    for name, factor in NANOMETRES_PER.items():
        if unit == name or (len(name) > 2 and unit.startswith(name)):
            return factor
    return None
