import os
from pathlib import Path

import pytest
from hypothesis import HealthCheck, settings

from napari_mshan import load_model, train
from napari_mshan.evaluation.run_analysis import RunAnalysis
from napari_mshan.phantom.cohort import Phantom
from napari_mshan.training import builder, protocols
from tests.bags import simulated_features, write_bag
from tests.making import rows_of, write_rows
from tests.scans import simulated_scan, write_scan

settings.register_profile(
    "seeded",
    derandomize=True,
    database=None,
    deadline=None,
    max_examples=60,
    suppress_health_check=[HealthCheck.function_scoped_fixture, HealthCheck.too_slow],
)
settings.load_profile("seeded")


@pytest.hookimpl(wrapper=True)
def pytest_runtest_makereport(item):
    """In CI a skip is a failure, unless the test needs a GPU."""
    report = yield
    if report.skipped and os.environ.get("MSHAN_NO_SKIPS") and "GPU" not in str(report.longrepr):
        report.outcome = "failed"
    return report


def pytest_collection_modifyitems(items):
    """The slow ones first, so that parallel workers finish together."""
    slow = ("tests/training", "tests/gui", "tests/evaluation", "tests/test_notebook")
    items.sort(key=lambda item: not item.nodeid.startswith(slow))


@pytest.fixture(scope="session", autouse=True)
def user_cache(tmp_path_factory):
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("MSHAN_CACHE", str(tmp_path_factory.mktemp("cache")))
        yield


@pytest.fixture(scope="session")
def real_data():
    if not os.environ.get("MSHAN_REAL_DATA"):
        pytest.skip("MSHAN_REAL_DATA does not name the folder of real data")
    return Path(os.environ["MSHAN_REAL_DATA"])


@pytest.fixture(scope="session")
def phantoms(tmp_path_factory):
    """A normal and a tumour slide whose fields are neither square nor of even size."""
    return Phantom(2, 4, (91, 70), seed=5).write(tmp_path_factory.mktemp("phantoms")).parent


@pytest.fixture(scope="session")
def normal(phantoms):
    return phantoms / "slide000"


@pytest.fixture(scope="session")
def tumour(phantoms):
    return phantoms / "slide001"


@pytest.fixture(scope="session")
def bundled():
    return load_model("mshan")


@pytest.fixture(scope="session")
def cohort(tmp_path_factory):
    """48 small slides of 24 patients, with no split."""
    return Phantom(48, 2, (32, 32), seed=7).write(tmp_path_factory.mktemp("cohort"))


@pytest.fixture(scope="session")
def split_cohort(cohort):
    splits = ["train"] * 28 + ["val"] * 6 + ["test"] * 14
    rows = [[*row, split] for row, split in zip(rows_of(cohort), splits, strict=True)]
    return write_rows(cohort.with_name("split.csv"), rows, ("slide", "patient", "label", "split"))


@pytest.fixture(scope="session")
def run(split_cohort, tmp_path_factory):
    return train(split_cohort, tmp_path_factory.mktemp("runs") / "first", epochs=12, device="cpu")


@pytest.fixture(scope="session")
def scan_cohort(tmp_path_factory):
    """24 simulated scans of four tiles. A tumour scan has two tiles full of nuclei."""
    folder, places, rows = tmp_path_factory.mktemp("scans"), [(0, 0), (0, 1), (1, 2), (2, 1)], []
    for index in range(24):
        picture = simulated_scan(index, places, places[1:3] * (index % 2), (3, 3))
        split = "train" if index < 14 else "val" if index < 20 else "test"
        write_scan(folder / f"{index}.tif", picture)
        rows.append((f"{index}.tif", index, ("normal", "tumour")[index % 2], split))
    return write_rows(folder / "cohort.csv", rows, ("slide", "patient", "label", "split"))


@pytest.fixture(scope="session")
def scan_run(scan_cohort):
    options = {"arch": "dsagl", "epochs": 24, "width": 4, "binning": 4, "learning_rate": 0.01}
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(protocols, "ENOUGH_VALIDATION_PATIENTS", 1)
        run = scan_cohort.with_name("run")
        return train(scan_cohort, run, encoder="spectral", device="cpu", **options)


@pytest.fixture(scope="session")
def large_scan(tmp_path_factory):
    """Tissue in rows 2 to 8 and columns 3 to 9, with tumour in row 5, columns 7 and 8."""
    places = [(row, column) for row in range(2, 9) for column in range(3, 10)]
    picture = simulated_scan(99, places, [(5, 7), (5, 8)], (12, 16))
    return write_scan(tmp_path_factory.mktemp("scan") / "large.tif", picture)


@pytest.fixture(scope="session")
def bag_cohort(tmp_path_factory):
    folder, rows = tmp_path_factory.mktemp("bags"), []
    for index in range(40):
        features = simulated_features(index, tumour=range(index % 30, index % 30 + 3 * (index % 2)))
        write_bag(folder / f"{index}.h5", features, program="stamp")
        rows.append((f"{index}.h5", f"P{index}", ("normal", "tumour")[index % 2]))
    return write_rows(folder / "cohort.csv", rows)


@pytest.fixture(scope="session")
def bag_run(bag_cohort):
    return train(bag_cohort, bag_cohort.with_name("run"), device="cpu")


@pytest.fixture
def no_range(monkeypatch):
    """No degraded slides, for tests that are not about the operating range."""
    monkeypatch.setattr(builder, "measure_range", lambda model, *_: model)


@pytest.fixture
def one_fit(monkeypatch, no_range):
    """Nor any inner folds."""
    monkeypatch.setattr(protocols, "ENOUGH_VALIDATION_PATIENTS", 1)


@pytest.fixture
def no_plots(monkeypatch):
    """Reports without figures, for tests that train often and look at none."""
    monkeypatch.setattr(RunAnalysis, "make_panels", lambda _: {})
