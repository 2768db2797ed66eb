import json
import os
import subprocess
import sys

import pytest
from matplotlib.image import imread

from napari_mshan import diagnose, open_slide
from napari_mshan.phantom import sample
from napari_mshan.phantom.cohort import Phantom
from napari_mshan.settings.resolution import settable_fields
from tests.making import invoke, rewrite


def test_json_lines_in_order_past_a_broken_slide(normal, tumour, tmp_path):
    foreign = rewrite(tumour, tmp_path / "counts", reflectance_scale_factor=None)
    slides = [tumour, tmp_path / "missing", foreign, normal]
    done = invoke("diagnose", *slides, "--json")
    records = [json.loads(line) for line in done.stdout.splitlines()]
    assert done.exit_code == 1
    assert [record["slide"] for record in records] == list(map(str, slides))
    assert [record["call"] for record in records] == ["tumour", None, None, "normal"]
    assert records[0]["probabilities"] == diagnose(tumour).probabilities
    assert "simulated" in records[0]["notes"][0]
    assert "no such file" in records[1]["error"]
    assert (records[2]["probabilities"], records[2]["error"]) == (None, None)


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["info", "nowhere"], "nowhere: no such"),
        (["diagnose", "x", "--model", "nope"], "nope: no such model"),
        (["phantom", "x", "--size", "big"], "696x520"),
        (["train", "t.csv", "--out", "x", "--arch", "nope"], "mshan"),
        (["evaluate", "nowhere"], "not a finished run"),
    ],
)
def test_failure_is_one_line(arguments, message):
    done = invoke(*arguments)
    assert (done.exit_code, done.stdout, done.stderr.count("\n")) == (1, "", 1)
    assert message in done.stderr


def test_phantom_states_its_size_and_info_describes_it(tmp_path):
    done = invoke("phantom", tmp_path, "--slides", 1, "--fields", 2, "--size", "100x50")
    assert "2.6 MB" in done.stderr.splitlines()[0]
    assert open_slide(tmp_path / "slide000").fields[1].shape == (128, 100, 50)
    assert "128 bands, 397–1032 nm" in invoke("info", tmp_path / "slide000").stdout


def test_every_setting_is_an_option():
    text = invoke("train", "--help").stdout
    assert [name for name in settable_fields() if f"--{name.replace('_', '-')}" not in text] == []


def test_evaluate_and_cohort_print_their_figures(run, cohort):
    assert (
        f"AUC {run.read_metrics()['figures']['auc']['value']:.3f}"
        in invoke("evaluate", run.folder).stdout
    )
    assert "48 simulated slides of 24 patients" in invoke("cohort", cohort).stdout


@pytest.mark.skipif(sys.platform != "linux", reason="only Linux can be without a display")
def test_demo_without_a_display_saves_a_picture(tmp_path, monkeypatch):
    monkeypatch.setattr(os, "environ", {"MSHAN_CACHE": str(tmp_path)})
    monkeypatch.setattr(sample, "SAMPLE", Phantom(1, 2, (80, 80)))
    first, second = (invoke("demo", "--picture", tmp_path / "d.png") for _ in range(2))
    assert "Tumour found" in first.stdout
    assert ("Simulating" in first.stderr, "Simulating" in second.stderr) == (True, False)
    assert imread(tmp_path / "d.png").std() > 0.1


@pytest.mark.parametrize(
    ("code", "absent"),
    [
        ("import napari_mshan", "torch qtpy numpy"),
        (
            "from napari_mshan.cli.app import app; app(['info', sys.argv[1]], "
            "standalone_mode=False)",
            "torch qtpy pandas",
        ),
        ("from napari_mshan import diagnose, train; diagnose(sys.argv[1])", "qtpy napari"),
    ],
)
def test_heavy_libraries_stay_unloaded(tumour, code, absent):
    script = f"import sys; {code}; assert not set({absent.split()}) & set(sys.modules)"
    subprocess.run([sys.executable, "-c", script, tumour], check=True, capture_output=True)
