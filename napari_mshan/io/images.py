"""PNG and JPEG pictures."""

from pathlib import Path

import numpy as np

from napari_mshan.errors import decoding
from napari_mshan.io.headerless import HeaderlessArray, NotACube

KIND, FORMATS = "PNG or JPEG", ("PNG", "JPEG")


def open_picture(path: Path) -> HeaderlessArray:
    """As three bands of eight bits."""
    from PIL import Image

    def load() -> np.ndarray:
        with Image.open(path, formats=FORMATS) as image:
            if image.mode.startswith("I"):  # converting 16-bit grey would clip it
                return np.repeat((np.asarray(image) >> 8).astype(np.uint8)[..., None], 3, axis=2)
            return np.array(image.convert("RGB"))

    with decoding(path, KIND), Image.open(path, formats=FORMATS) as image:
        shape = (image.height, image.width, 3)
        return HeaderlessArray(path, KIND, shape, np.dtype(np.uint8), load, band_axis=2)


def open_grey(path: Path) -> HeaderlessArray:
    """As one band, at its full depth."""
    from PIL import Image

    def load() -> np.ndarray:
        with Image.open(path, formats=FORMATS) as image:
            if image.mode in ("L", "I;16"):
                return np.array(image)
            colours = np.array(image.convert("RGB"))
        if (colours != colours[..., :1]).any():
            raise NotACube(f"{path}: it is not a grey picture")
        return colours[..., 0]

    with decoding(path, KIND), Image.open(path, formats=FORMATS) as image:
        if image.mode not in ("L", "I;16"):
            load()  # some programs save grey as three equal colours
        dtype = np.dtype(np.uint16 if image.mode == "I;16" else np.uint8)
        return HeaderlessArray(path, KIND, (image.height, image.width), dtype, load)
