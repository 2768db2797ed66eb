import json

import numpy as np
import pytest
import tifffile
from napari.layers import Layer
from npe2 import PluginManager

from napari_mshan import diagnose, open_slide
from napari_mshan.io.calibration import calibrated
from napari_mshan.viewer import layers
from napari_mshan.viewer.diagnosing import explain


def saved(data, path):
    PluginManager.instance().discover()
    Layer.create(*data).save(str(path), plugin="napari-mshan")
    return path


def test_saved_layers_open_again(tumour, bundled, tmp_path):
    slide = open_slide(tumour / "field01.hdr")
    colour, bands, _ = layers.slide_layers(slide)
    display, result = colour[1]["metadata"]["display"], diagnose(slide, bundled)
    again = open_slide(saved(bands, tmp_path / "bands.ome.tif"))
    np.testing.assert_array_equal(again.fields[0].data, calibrated(slide.fields[0]))
    assert again.fields[0].wavelengths == pytest.approx(slide.fields[0].wavelengths)
    assert (again.pixel_size, again.simulated) == (1, True)
    evidence = saved(explain(result, display)[-1], tmp_path / "evidence.ome.tif")
    np.testing.assert_array_equal(tifffile.imread(evidence), result.evidence_maps[0])
    np.testing.assert_array_equal(
        tifffile.imread(saved(colour, tmp_path / "c.ome.tif")), display.rgb()
    )
    _, options, kind = layers.drawing_layer(display, layers.SHAPES)
    file = saved(([np.array([(1.5, 3.5), (9.5, 7.5)])], options, kind), tmp_path / "r.geojson")
    ring = json.loads(file.read_text())["features"][0]["geometry"]["coordinates"][0]
    assert np.ptp(ring, axis=0).tolist() == [4, 8]
