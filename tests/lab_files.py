"""Cubes and scans in the containers that labs have, written without the code under test."""

import struct

import h5py
import numpy as np
import tifffile
import zarr
from PIL import Image

from tests.making import write_cube

PREVIEW = np.zeros((9, 9, 3), "u1")


def last(values):
    return np.moveaxis(values, 0, 2)


def hdf5(path, values, nm, **layout):
    with h5py.File(path.with_suffix(".h5"), "w", userblock_size=512) as file:
        cube = file.create_dataset("scan/cube", data=last(values), **layout)
        cube.attrs["Wavelength_nm"], cube.dims[2].label = nm / 1000, "band"
        file["preview"], file["scan/labels"] = PREVIEW, np.zeros(cube.shape, "u1")
    return path.with_suffix(".h5")


def matlab(path, values, nm):
    with h5py.File(path.with_suffix(".mat"), "w", userblock_size=512) as file:
        file.create_dataset("img", data=values.T, chunks=(2, 3, 4), compression="gzip")
        file["wl"] = nm[None]
    with path.with_suffix(".mat").open("r+b") as file:
        file.write(b"MATLAB 7.3 MAT-file".ljust(124) + b"\0\2IM")
    return path.with_suffix(".mat")


def ome_zarr(path, levels, labels=(), version=3, size=0.5, chunks=(1, 2, 1, 8, 8)):
    """`levels` are (channel, y, x)."""
    root = zarr.open_group(path.with_suffix(".ome.zarr"), mode="w", zarr_format=version)
    axes = [{"name": "t"}, {"name": "c", "type": "channel"}]
    axes += [{"name": name, "type": "space", "unit": "nanometer"} for name in "zyx"]
    datasets = []
    for number, values in enumerate(levels):
        root.create_array(str(number), data=values[None, :, None], chunks=chunks)
        step = 1000 * size * levels[0].shape[1] / values.shape[1]
        scale = {"type": "scale", "scale": [1, 1, 1, step, step]}
        datasets.append({"path": str(number), "coordinateTransformations": [scale]})
    stated = {"multiscales": [{"axes": axes, "datasets": datasets}]}
    stated["omero"] = {"channels": [{"label": label} for label in labels]}
    root.attrs.update({"ome": stated} if version == 3 else stated)
    return path.with_suffix(".ome.zarr")


def ome_tiff(path, values, nm, **layout):
    metadata = {"axes": "CYX", "Channel": {"Name": [f"Band {n} nm" for n in nm]}}
    with tifffile.TiffWriter(path.with_suffix(".ome.tif"), ome=True) as file:
        file.write(PREVIEW, photometric="rgb")
        file.write(values, metadata=metadata, photometric="minisblack", **layout)
    return path.with_suffix(".ome.tif")


def gdal_tiff(path, values, nm, items="", tags=()):
    items += "".join(f'<Item name="wavelength" sample="{n}">{w}</Item>' for n, w in enumerate(nm))
    tags = [(42112, "s", 0, f"<GDALMetadata>{items}</GDALMetadata>", True), *tags]
    layout = {"photometric": "minisblack", "planarconfig": "contig", "rowsperstrip": 3}
    file = path.with_suffix(".tif")
    tifffile.imwrite(file, last(values), extratags=tags, compression="lzw", metadata=None, **layout)
    return file


def tiff_and_header(path, values, nm):
    header = write_cube(path, values, nm, file_type="TIFF")
    path.with_suffix(".raw").unlink()
    with tifffile.TiffWriter(path.with_suffix(".tif")) as file:
        for plane in values:
            file.write(plane, compression="zstd")
    return header


def band_files(save, pattern):
    def write(path, values, nm):
        for number, (plane, wavelength) in enumerate(zip(values, nm, strict=True)):
            save(path.with_name(pattern.format(wavelength, number)), plane)
        return path.parent

    return write


def save_png(path, plane):
    Image.fromarray(plane).save(path)


CUBES = {
    "HDF5": hdf5,
    "HDF5 in chunks": lambda *given: hdf5(*given, chunks=(3, 4, 2), compression="gzip"),
    "MATLAB": matlab,
    "OME-Zarr 0.4": lambda p, v, nm: ome_zarr(p, [v], [f"{n} nm" for n in nm], 2),
    "OME-Zarr 0.5": lambda p, v, nm: ome_zarr(p, [v, v[:, ::2, ::2]], list(map(str, nm))),
    "OME-TIFF": ome_tiff,
    "OME-TIFF in tiles": lambda *given: ome_tiff(*given, tile=(16, 16), compression="zlib"),
    "GDAL": gdal_tiff,
    "TIFF and header": tiff_and_header,
    "PNG bands": band_files(save_png, "b{1}_{0}nm.png"),
    "TIFF bands": band_files(tifffile.imwrite, "s3_{0}.tif"),
    "NumPy bands": band_files(np.save, "{0} nm.npy"),
    "ENVI bands": band_files(lambda p, plane: write_cube(p, plane[None]), "{0}nm"),
}


def tiff_pyramid(path, picture, *, planar=False, ome=True, **layout):
    """At 0.5 µm, with the coarser level in a SubIFD."""
    stated = {"metadata": {"PhysicalSizeX": 500, "PhysicalSizeXUnit": "nm"}}
    if not ome:
        stated = {"metadata": None, "resolution": (50_800, 50_800), "resolutionunit": "inch"}
    layout = {"photometric": "rgb", "tile": (128, 128), "compression": "zlib"} | layout
    levels = [picture, picture[4::8, 4::8]]
    if planar:
        levels = [np.moveaxis(level, 2, 0) for level in levels]
        layout |= {"planarconfig": "separate"} if layout["photometric"] == "rgb" else {}
    with tifffile.TiffWriter(path, ome=ome) as file:
        file.write(levels[0], subifds=1, **stated, **layout)
        file.write(levels[1], subfiletype=1, metadata=None, **layout)
    return path


def leica(path, picture, offset):
    """Its picture lies `offset` pixels of 0.5 µm from the top and left of the glass."""
    size = 'sizeX="{1}" sizeY="{0}"'.format
    nanometres = 500 * np.array(picture.shape[:2])
    description = (
        '<?xml version="1.0"?><scn xmlns="http://www.leica-microsystems.com/scn/2010/10/01">'
        f"<collection {size(*(nanometres + 1000 * offset))}><barcode>eA==</barcode><image>"
        '<creationDate>2020-01-01T00:00:00Z</creationDate><device model="m" version="1"/>'
        f'<pixels {size(*picture.shape)}><dimension {size(*picture.shape)} r="0" ifd="0"/></pixels>'
        f'<view {size(*nanometres)} offsetX="{500 * offset}" offsetY="{500 * offset}" '
        'spacingZ="0"/>'
        "<scanSettings><objectiveSettings><objective>20</objective></objectiveSettings>"
        "<illuminationSettings><numericalAperture>0.4</numericalAperture><illuminationSource>"
        "brightfield</illuminationSource></illuminationSettings></scanSettings></image>"
        "</collection></scn>"
    )
    stated = {"resolution": (2e4, 2e4), "resolutionunit": "centimeter", "metadata": None}
    tifffile.imwrite(path, picture, tile=(256, 256), description=description, **stated)
    return path


def _element(tag, kind, value):
    value = value.encode() if isinstance(value, str) else value
    value += (b"\0" if kind in ("UI", "OB") else b" ") * (len(value) % 2)
    length = struct.pack("<xxI" if kind in ("OB", "SQ") else "<H", len(value))
    return struct.pack("<HH", *divmod(tag, 65536)) + kind.encode() + length + value


def _sequence(tag, content):
    return _element(tag, "SQ", b"\xfe\xff\0\xe0" + struct.pack("<I", len(content)) + content)


def dicom(folder, picture, series=1):
    """Two levels, each one frame in a file with no suffix."""
    folder.mkdir(exist_ok=True)
    for step in (1, 2):
        level, uid = picture[::step, ::step], f"2.25.{series}{step}"
        (height, width, _), kind = level.shape, "1.2.840.10008.5.1.4.1.1.77.1.6"
        use = "ORIGINAL\\PRIMARY\\VOLUME\\NONE", "DERIVED\\PRIMARY\\VOLUME\\RESAMPLED"
        texts = {0x80008: ("CS", use[step - 1]), 0x80016: ("UI", kind), 0x80018: ("UI", uid)}
        texts |= {0x20000E: ("UI", f"2.25.{series}"), 0x209311: ("CS", "TILED_FULL")}
        texts |= {0x280004: ("CS", "RGB"), 0x280008: ("IS", "1")}
        shorts = {2: 3, 6: 0, 0x10: height, 0x11: width, 0x100: 8, 0x101: 8, 0x102: 7, 0x103: 0}
        texts |= {0x280000 + tag: ("US", struct.pack("<H", n)) for tag, n in shorts.items()}
        texts |= {0x480006 + i: ("UL", struct.pack("<I", n)) for i, n in enumerate((width, height))}
        spacing = _element(0x280030, "DS", f"{step / 2000}\\{step / 2000}")
        meta = _element(0x20002, "UI", kind) + _element(0x20010, "UI", "1.2.840.10008.1.2.1")
        (folder / f"IM{series}{step}").write_bytes(
            b"DICM".rjust(132, b"\0")
            + _element(0x20000, "UL", struct.pack("<I", len(meta)))
            + meta
            + b"".join(_element(tag, *texts[tag]) for tag in sorted(texts))
            + _sequence(0x52009229, _sequence(0x289110, spacing))
            + _element(0x7FE00010, "OB", level.tobytes())
        )
    return folder
