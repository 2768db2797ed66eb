import numpy as np
import pytest
from matplotlib.colors import to_hex
from qtpy.QtCore import QPoint, Qt
from spectral import spectral_angles

from napari_mshan import open_slide
from napari_mshan.io.tables import read_table
from tests.gui.acting import PATIENCE, click, drop, names, run_diagnosis
from tests.making import rewrite


@pytest.fixture
def spectra(qtbot, viewer, dock, tumour):
    widget = viewer.window.add_plugin_dock_widget("napari-mshan", "Spectra")[1]
    drop(qtbot, dock, tumour)
    dock.slide_panel.pixel_size.setValue(1.1)
    settle(qtbot, widget)
    return widget


def settle(qtbot, spectra):
    qtbot.waitUntil(lambda: not (spectra.busy or spectra.derived.runner.busy), timeout=PATIENCE)


def test_hover_follows_the_cursor_in_each_scale(qtbot, viewer, spectra, tumour):
    field = open_slide(tumour).fields[3]
    stored = field.data[:, 5, 7]
    for scale, expected in (
        ("stored values", stored),
        ("transmittance", stored / 1e4),
        ("absorbance", -np.log(stored / 1e4)),
    ):
        spectra.scale.setCurrentText(scale)
        settle(qtbot, spectra)
        viewer.cursor.position = (0, 92 * 1.1, 0)
        assert np.isnan(spectra.plot.live.get_ydata()).all()
        viewer.cursor.position = (0, *np.add(field.origin, (5, 7)) * 1.1)
        np.testing.assert_allclose(spectra.plot.live.get_ydata(), expected, atol=1e-6)


def test_points_shapes_and_labels_are_measured_and_exported(
    qtbot, viewer, spectra, tumour, tmp_path
):
    values = open_slide(tumour).fields[0].data / 1e4
    click(qtbot, spectra.pin)
    viewer.layers["Pinned points"].add([3, 4])
    click(qtbot, spectra.draw)
    viewer.layers["Region"].add_rectangles([[9.5, 19.5], [30.5, 40.5]])
    painted = np.zeros((50, 50), int)
    painted[40:45, :6] = 7
    viewer.add_labels(painted, scale=(1.1, 1.1), units="µm", name="=paint")
    settle(qtbot, spectra)
    point, box, label = spectra.plot.curves
    np.testing.assert_allclose(point[2], values[:, 3, 4], atol=1e-6)
    np.testing.assert_allclose(
        box[2:4], [f(values[:, 10:31, 20:41], (1, 2)) for f in (np.mean, np.std)], atol=1e-6
    )
    np.testing.assert_allclose(label[2], values[:, 40:45, :6].mean((1, 2)), atol=1e-6)
    for suffix in ("csv", "png", "svg"):
        spectra.export(tmp_path / f"s.{suffix}")
        settle(qtbot, spectra)
    assert float(read_table(tmp_path / "s.csv")[0]["Region 1 (transmittance)"]) == box[2][0]
    assert "'=paint 7" in (tmp_path / "s.csv").read_text()
    assert b">Wavelength (nm)</text>" in (tmp_path / "s.svg").read_bytes()
    drawn = viewer.layers["Pinned points"].face_color[0], viewer.layers["Region"].edge_color[0]
    colours = list(map(to_hex, (*drawn, viewer.layers["=paint"].get_color(7))))
    assert [line.get_color() for line in spectra.plot.figure.axes[0].lines[:3]] == colours
    assert len(set(colours)) == 3


def test_spectra_are_pinned_across_slides_compared_and_all_exported(
    qtbot, viewer, dock, spectra, normal, tmp_path
):
    click(qtbot, spectra.draw)
    viewer.layers["Region"].add_rectangles([[9.5, 19.5], [30.5, 40.5]])
    click(qtbot, spectra.keep)
    settle(qtbot, spectra)
    (kept,) = spectra.plot.curves
    drop(qtbot, dock, normal)
    viewer.add_labels(np.repeat(np.arange(1, 16), 40).reshape(30, 20), units="µm", name="cells")
    spectra.excluded.setFocus()
    qtbot.keyClicks(spectra.excluded, "397, 1000-1040\r")
    settle(qtbot, spectra)
    assert np.isnan(spectra.plot.curves[-1].values).sum() == 8
    for box, name in zip(spectra.pair, ("slide001: Region 1", "cells 15"), strict=True):
        box.setCurrentText(name)
    settle(qtbot, spectra)
    assert "cells 15 (40 pixels) against slide001: Region 1 (441 pixels)" in spectra.contrast.text()
    spectra.export(tmp_path / "s.csv")
    settle(qtbot, spectra)
    row = read_table(tmp_path / "s.csv")[5]
    assert sum(name.endswith("(transmittance)") for name in row) == 16
    assert float(row["slide001: Region 1 (transmittance)"]) == kept.values[5]


def test_attention_lies_under_the_spectra_and_a_click_moves_the_band(qtbot, viewer, dock, spectra):
    result = run_diagnosis(qtbot, dock)
    spectra.scope.setCurrentIndex(2 + result.ranking[0])
    settle(qtbot, spectra)
    np.testing.assert_allclose(
        spectra.plot.attention[1], result.band_attention_in(result.ranking[0])
    )
    spectra.plot.draw()
    top, below = spectra.plot.figure.axes
    assert top.get_xlim() == below.get_xlim()
    x, y = (
        below.transData.transform((792, np.mean(below.get_ylim())))
        / spectra.plot.device_pixel_ratio
    )
    qtbot.mouseClick(
        spectra.plot,
        Qt.MouseButton.LeftButton,
        pos=QPoint(round(x), round(spectra.plot.height() - y)),
    )
    assert viewer.dims.axis_labels[0] == "792 nm"


def test_derived_layers(qtbot, viewer, spectra, tumour):
    values, panel = open_slide(tumour).fields[0].data.astype(float), spectra.derived
    click(qtbot, spectra.pin)
    viewer.layers["Pinned points"].add([3, 4])
    for control in (
        panel.add_ratio,
        panel.add_angle,
        panel.add_components,
        panel.add_mnf,
        panel.unmix,
    ):
        click(qtbot, control)
        settle(qtbot, spectra)
    np.testing.assert_allclose(
        viewer.layers["642 nm / 552 nm"].data[:91, :70], values[49] / values[31], rtol=1e-5
    )
    expected = spectral_angles(values.transpose(1, 2, 0), values[None, :, 3, 4])[..., 0]
    np.testing.assert_allclose(
        viewer.layers["Spectral angle (degrees)"].data[:91, :70], np.degrees(expected), atol=1e-3
    )
    assert (
        abs(
            np.corrcoef(
                viewer.layers["Component 1"].data[:91, :70].ravel(), values.mean(axis=0).ravel()
            )[0, 1]
        )
        > 0.95
    )
    assert {"MNF 3", "Endmember 3"} < set(names(viewer)) and len(
        panel.plot.figure.axes[0].lines
    ) == 3
    for box in panel.rgb:
        box.setCurrentIndex(60)
    panel.recolour()
    settle(qtbot, spectra)
    assert not np.ptp(viewer.layers["Pseudo-RGB"].data, axis=2).any()


def test_counts_are_never_offered_as_absorbance(qtbot, dock, spectra, normal, tmp_path):
    drop(qtbot, dock, rewrite(normal, tmp_path / "counts", reflectance_scale_factor=None))
    assert [spectra.scale.itemText(i) for i in range(spectra.scale.count())] == ["stored values"]
