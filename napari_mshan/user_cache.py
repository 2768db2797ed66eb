"""Where files go that can be made or fetched again."""

import os
from pathlib import Path

from platformdirs import user_cache_path


def cache_folder() -> Path:
    return Path(os.environ.get("MSHAN_CACHE") or user_cache_path("napari-mshan")).expanduser()
