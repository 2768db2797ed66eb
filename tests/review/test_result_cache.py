import os
import shutil

import pytest

from napari_mshan import open_slide
from napari_mshan.progress import silent
from napari_mshan.review.result_cache import ResultCache
from napari_mshan.review.store import Store


@pytest.mark.parametrize(
    "options", [{"wavelengths": "457:1092"}, {"scale": 3000}, {"pixel_size": 4}]
)
def test_a_stored_result_does_not_serve_other_options(tumour, tmp_path, options):
    result_cache = ResultCache(Store(tmp_path / "w.sqlite"), "mshan", "cpu")
    calls = [
        result_cache.status("p", open_slide(tumour, **given), silent).call
        for given in ({}, options)
    ]
    assert calls == ["tumour", None]


def test_a_stored_result_serves_only_the_same_files_and_model(normal, tumour, tmp_path):
    store, folder = Store(tmp_path / "w.sqlite"), shutil.copytree(normal, tmp_path / "slide")

    def screened(model):
        stages = []
        result_cache = ResultCache(store, model, "cpu")
        result = result_cache.result(
            str(folder), open_slide(folder), lambda *step: stages.append(step)
        )
        assert result_cache.status(str(folder), open_slide(folder), silent).call == result.call
        return result.call, "diagnosed" if stages else "stored"

    assert [screened(model)[1] for model in ("mshan", "mshan", "dsagl")] == [
        "diagnosed",
        "stored",
        "diagnosed",
    ]
    for file in folder.iterdir():  # new values of the same size, under the old dates
        before = file.stat()
        file.write_bytes((tumour / file.name).read_bytes())
        os.utime(file, ns=(before.st_atime_ns, before.st_mtime_ns))
    assert screened("mshan") == ("tumour", "diagnosed")
