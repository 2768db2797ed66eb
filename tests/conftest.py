import os
from pathlib import Path

import pytest
from hypothesis import HealthCheck, settings

from napari_mshan import load_model, train
from napari_mshan.phantom.cohort import Phantom
from tests.making import rows_of, write_rows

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
