"""One small cube in the ENVI dialects that instruments and people produce, and in broken ones."""

import gzip
from collections.abc import Callable
from dataclasses import dataclass, field
from pathlib import Path

import numpy as np

CUBE = np.random.default_rng(7).integers(130, 250, (6, 4, 5))
NANOMETRES = [450.0, 500.0, 550.0, 600.0, 650.0, 700.0]
AXES = {"bsq": (0, 1, 2), "bil": (1, 0, 2), "bip": (1, 2, 0)}
TYPES = {"u1": 1, "i2": 2, "i4": 3, "f4": 4, "f8": 5, "u2": 12, "u4": 13}


def listed(template: str = "{:.1f}", scale: float = 1, between: str = ", ", end: str = "") -> str:
    return "{" + between.join(template.format(nm * scale) for nm in NANOMETRES) + end + "}"


@dataclass(frozen=True)
class Case:
    name: str
    expect: str = "same"
    cause: str = ""
    keys: dict[str, str | None] = field(default_factory=dict)  # None drops the key
    dtype: str = "<u2"
    interleave: str = "bil"
    text: Callable[[str], str] = str
    encoding: str = "utf-8"
    data: Callable[[bytes], bytes] = bytes
    files: tuple[str, str | None] = ("cube.hdr", "cube.raw")
    opens: int = 0  # which of `files` the user picks


SOC710 = {
    "header offset": "32768",
    "major frame offsets": "{0, 0}",
    "wavelength units": "Unknown",
    "wavelength": listed("{:.0f},000000"),
}
CASES = [
    *(Case(f"interleave-{order}", interleave=order) for order in AXES),
    *(Case(f"type-{code}", dtype=f"<{code}") for code in TYPES),
    Case("big-endian", dtype=">u2"),
    Case("big-endian-float", dtype=">f4", interleave="bsq"),
    Case("mixed-case-interleave", keys={"interleave": "Bil"}),
    Case("upper-case-keys", text=str.upper),
    Case("no-byte-order-or-offset", keys={"byte order": None, "header offset": None}),
    Case("odd-offset", keys={"header offset": "1021"}, data=lambda b: bytes(1021) + b),
    Case("crlf", text=lambda t: t.replace("\n", "\r\n")),
    Case("cr-only", text=lambda t: t.replace("\n", "\r")),
    Case("byte-order-mark", encoding="utf-8-sig"),
    Case("latin-1-description", keys={"description": "{4 µm section}"}, encoding="latin-1"),
    Case("gbk-description", keys={"description": "{乳腺切片}"}, encoding="gbk"),
    Case("comments", keys={"sensor type": ""}, text=lambda t: t + ";bands = 2\n; note\n"),
    Case("equals-in-description", keys={"description": "{\nFrameperiod = 20\nlines = 99}"}),
    Case("trailing-comma", keys={"wavelength": listed(end=",")}),
    Case("leading-commas", keys={"wavelength": listed(between="\n,")}),
    Case(
        "micrometres",
        keys={"wavelength": listed("{:.3f}", 1e-3), "wavelength units": "Micrometers"},
    ),
    Case(
        "micrometres-unstated",
        keys={"wavelength": listed("{:.3f}", 1e-3), "wavelength units": None},
    ),
    Case("units-singular", keys={"wavelength units": "Nanometer"}),
    Case("no-wavelengths", "bare", keys={"wavelength": None, "wavelength units": None}),
    Case(
        "soc710-raw",
        keys=SOC710,
        files=("cube.hdr", "cube.cube"),
        data=lambda b: bytes(32768) + b + bytes(5 * 6 * 2),
    ),
    Case(
        "soc710-calibrated",
        keys=SOC710 | {"wavelength": listed()},
        dtype="<f4",
        files=("a_rad.cube.hdr", "a_rad.cube.float"),
        data=lambda b: bytes(32768) + b,
    ),
    Case("no-extension", files=("raw.hdr", "raw")),
    Case("doubled-extension", files=("cube.bil.hdr", "cube.bil")),
    Case("upper-case-names", files=("CUBE.HDR", "CUBE.RAW")),
    Case("dots-and-spaces", files=("scan 1.5ms é.hdr", "scan 1.5ms é.dat")),
    Case("data-file-picked", opens=1),
    Case("trailing-byte", data=lambda b: b + b"\n"),
    Case("gzip", keys={"file compression": "1"}, data=gzip.compress),
    Case("truncated", "refuse", "bytes expected and found", data=lambda b: b[:-20]),
    Case(
        "wrong-data-type",
        "refuse",
        "bytes expected and found",
        dtype="<f4",
        keys={"data type": "12"},
    ),
    Case("data-missing", "refuse", "no data file", files=("cube.hdr", None)),
    Case("lines-missing", "refuse", "the key 'lines'", keys={"lines": None}),
    Case("absurd-size", "refuse", "bytes expected and found", keys={"lines": "4000000000"}),
    Case("unknown-interleave", "refuse", "the interleave", keys={"interleave": "xyz"}),
    Case("complex-values", "refuse", "the data type", dtype="<f8", keys={"data type": "6"}),
    Case("empty-header", "refuse", "not an ENVI header", text=lambda t: ""),
]


def write(case: Case, out: Path) -> Path:
    keys = {
        "samples": "5",
        "lines": "4",
        "bands": "6",
        "header offset": "0",
        "file type": "ENVI Standard",
        "data type": str(TYPES[case.dtype[1:]]),
        "interleave": case.interleave,
        "byte order": str(int(case.dtype[0] == ">")),
        "wavelength units": "Nanometers",
        "wavelength": listed(),
    } | case.keys
    text = "ENVI\n" + "".join(f"{k} = {v}\n" for k, v in keys.items() if v is not None)
    folder = out / case.name
    folder.mkdir(parents=True, exist_ok=True)
    header, data = case.files
    (folder / header).write_bytes(case.text(text).encode(case.encoding))
    if data:
        stored = CUBE.transpose(AXES[case.interleave]).astype(case.dtype)
        (folder / data).write_bytes(case.data(stored.tobytes()))
    return folder / str(case.files[case.opens])
