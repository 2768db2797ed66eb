import numpy as np

from tests.gui.acting import drop
from tests.lab_files import CUBES, dicom, tiff_pyramid
from tests.painted import NM, tissue
from tests.scans import simulated_scan


def test_folders_and_containers_open_by_napari_s_reader_and_by_a_drop(
    qtbot, viewer, dock, tmp_path
):
    picture, values = simulated_scan(0, [(0, 1), (1, 1)]), (6e4 * tissue(0)).astype("u2")
    sources = {
        dicom(tmp_path / "series", picture): picture.shape[:2],
        tiff_pyramid(tmp_path / "a.ome.tif", picture, planar=True): picture.shape[:2],
    }
    for kind in ("PNG bands", "OME-Zarr 0.5", "HDF5"):
        (tmp_path / kind).mkdir()
        sources[CUBES[kind](tmp_path / kind / "a", values, NM)] = values.shape[1:]
    for path, shape in sources.items():
        viewer.open(path, plugin="napari-mshan")
        assert (dock.state.slide.path, dock.state.slide.shape) == (path, shape)
        viewer.layers.clear()
        drop(qtbot, dock, path)
        assert dock.state.slide.path == path
    np.testing.assert_array_equal(viewer.layers["Bands"].data[3], values[3])
