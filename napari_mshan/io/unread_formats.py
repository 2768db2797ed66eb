"""Formats that labs have and that are not read, with what to convert each to."""

from pathlib import Path

SCAN = "convert it to OME-TIFF, with QuPath or bfconvert"
CUBE = "export it as ENVI or OME-TIFF"
PICTURE = "save it as PNG or TIFF"
UNREAD = {
    ".vsi": ("Olympus VSI", SCAN),
    ".ets": ("Olympus VSI", SCAN),
    ".isyntax": ("Philips iSyntax", "convert it to OME-TIFF, with isyntax2raw and raw2ometiff"),
    ".i2syntax": ("Philips iSyntax", "export it as TIFF from the scanner's software"),
    ".kfb": ("KFBIO KFB", "export it as SVS or TIFF from the scanner's software"),
    ".sdpc": ("Sqray SDPC", "export it as SVS or TIFF from the scanner's software"),
    ".czi": ("Zeiss CZI other than a brightfield scan", SCAN),
    ".dcm": ("DICOM other than a whole-slide scan", SCAN),
    ".nd2": ("Nikon ND2", SCAN),
    ".lif": ("Leica LIF", SCAN),
    ".oir": ("Olympus OIR", SCAN),
    ".oib": ("Olympus OIB", SCAN),
    ".ims": ("Imaris IMS", SCAN),
    ".jp2": ("JPEG 2000", SCAN),
    ".im3": ("Akoya IM3", "convert it to OME-TIFF, with bfconvert"),
    ".cu3": ("Cubert CU3", CUBE),
    ".cu3s": ("Cubert CU3S", CUBE),
    ".spe": ("Princeton SPE", CUBE),
    ".spc": ("Galactic SPC", CUBE),
    ".wdf": ("Renishaw WDF", CUBE),
    ".hdf": ("HDF4", "convert it to HDF5, with h4toh5"),
    ".fits": ("FITS", CUBE),
    ".nii": ("NIfTI", CUBE),
    ".bmp": ("BMP", PICTURE),
    ".gif": ("GIF", PICTURE),
    ".webp": ("WebP", PICTURE),
    ".heic": ("HEIC", PICTURE),
    **dict.fromkeys((".pkl", ".pickle"), ("A pickle", "save the array as .npy")),
    ".pt": ("A PyTorch pickle", "save features and coords as .h5, or a cube as .npy"),
    **dict.fromkeys((".zip", ".gz", ".tar", ".7z", ".rar"), ("An archive", "unpack it first")),
}


def not_read(path: Path, *, unknown: bool = False) -> str:
    """The message for a format that is known, or with `unknown` for any; else ''."""
    if known := UNREAD.get(path.suffix.lower()):
        return f"{known[0]} is not read; {known[1]}"
    return (
        f"files of the kind {path.suffix} are not read; convert a scan to OME-TIFF, and a cube to "
        "ENVI or OME-TIFF"
    ) * unknown
