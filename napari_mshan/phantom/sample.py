"""The full-size simulated slide behind `mshan demo` and File > Open Sample."""

import hashlib
import shutil
from pathlib import Path

from filelock import FileLock

from napari_mshan.errors import naming_errors
from napari_mshan.io.writing import require_space
from napari_mshan.phantom.cohort import Phantom
from napari_mshan.phantom.imaging import TissueModel
from napari_mshan.progress import Progress, silent
from napari_mshan.user_cache import cache_folder

SAMPLE = Phantom(slides=1, fields=6, seed=11, tissue_model=TissueModel(nest_radius=(30, 70)))


def sample_slide(progress: Progress = silent) -> Path:
    """The slide's folder. It is made once, in the user's cache or in `MSHAN_CACHE`."""
    digest = hashlib.blake2b(repr(SAMPLE).encode(), digest_size=4).hexdigest()
    cache = cache_folder() / f"sample-{digest}"
    folder, partial = cache / "simulated-slide", cache / ".partial-slide"
    with naming_errors(cache):
        cache.mkdir(parents=True, exist_ok=True)
        with FileLock(cache / ".lock"):
            if (
                len(list(folder.glob("*.raw"))) + len(list(folder.glob("*.hdr")))
                < 2 * SAMPLE.fields
            ):
                require_space(cache, SAMPLE.bytes_needed, "the simulated slide")
                SAMPLE.write_slide(1, partial, progress)
                shutil.rmtree(folder, ignore_errors=True)
                partial.rename(folder)
    return folder
