import json

import numpy as np
import pytest
from sklearn.metrics import roc_auc_score

from napari_mshan import InputError, open_slide
from napari_mshan.phantom.cohort import Phantom


def test_seed_fixes_the_bytes(tmp_path):
    def written(name, seed):
        return (
            Phantom(1, 2, (16, 20), seed).write(tmp_path / name).parent / "slide000/field02.raw"
        ).read_bytes()

    assert written("a", 1) == written("b", 1) != written("c", 2)
    assert len(written("d", 1)) * 2 == Phantom(1, 2, (16, 20)).bytes_needed


def test_only_tumour_slides_hold_nests_and_no_band_mean_gives_them_away(tmp_path):
    folder = Phantom(60, 3, (48, 48), seed=3).write(tmp_path).parent
    labels = np.arange(60) % 2
    assert [np.load(folder / f"truth/slide{i:03}.npz")["nests"].any() for i in range(60)] == list(
        labels
    )
    means = np.array(
        [
            [f.data.mean((1, 2)) for f in open_slide(folder / f"slide{i:03}").fields]
            for i in range(60)
        ]
    )
    for summary in (means.mean(axis=1), means.min(axis=1)):
        assert max(abs(roc_auc_score(labels, band) - 0.5) for band in summary.T) < 0.2
    assert (
        8 < len(json.loads((folder / "truth/signature.json").read_text())["signature_bands"]) < 20
    )


def test_refuses_before_writing(tmp_path):
    with pytest.raises(InputError, match="is free"):
        Phantom(slides=10**6).write(tmp_path / "huge")
    assert not any(tmp_path.iterdir())
    (tmp_path / "mine.txt").touch()
    with pytest.raises(InputError, match="not empty"):
        Phantom(1, 1, (16, 16)).write(tmp_path)
