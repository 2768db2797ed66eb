"""Finding a pretrained encoder's files: in a folder, in the hub's cache, or by downloading them."""

import hashlib
from contextlib import suppress
from functools import lru_cache
from pathlib import Path, PurePosixPath
from typing import Any, NamedTuple

from napari_mshan.errors import InputError, naming_errors
from napari_mshan.io.file_version import file_version
from napari_mshan.progress import Progress
from napari_mshan.settings.resolution import HUB_NAME
from napari_mshan.user_cache import cache_folder

CONFIG, PREPROCESSING = "config.json", "preprocessor_config.json"
WEIGHTS = ("model.safetensors", "model-*.safetensors")
FETCHED = [CONFIG, PREPROCESSING, *WEIGHTS, "model.safetensors.index.json"]
"""No pickle and no code."""


class EncoderFiles(NamedTuple):
    folder: Path
    revision: str | None
    """The hub's commit."""
    sha256: str
    """Of the weights, the architecture and the normalisation."""


def find_encoder(
    identifier: str, progress: Progress, revision: str | None = None, sha256: str | None = None
) -> EncoderFiles:
    """`identifier` is a hub name or a folder. With `sha256`, no other files are accepted."""
    on_hub = bool(HUB_NAME.fullmatch(identifier))
    copy = cache_folder() / "encoders" / PurePosixPath(identifier).name
    first = _in_hub_cache(identifier, revision) if on_hub else Path(identifier).expanduser()
    found = [
        _files(folder, folder.name if on_hub and folder == first else None)
        for folder in (first, copy)
        if folder and folder.is_dir()
    ]
    if on_hub and not first and not any(sha256 in (None, files.sha256) for files in found):
        try:
            fetched = _download(identifier, revision, progress)
        except ConnectionError as error:
            if not found:
                raise InputError(
                    f"The pretrained encoder {identifier} is not on this machine, and it could not "
                    f"be downloaded ({error}). Fetch {CONFIG}, {PREPROCESSING} and {WEIGHTS[0]} "
                    f"from https://huggingface.co/{identifier}/tree/{revision or 'main'} and put "
                    f"them in {copy}" + ", or train with --encoder spectral" * (not sha256)
                ) from error
        else:
            found.append(_files(fetched, fetched.name))
    if not found:
        raise InputError(
            f"{identifier}: this folder of the model's pretrained encoder is missing. Put it back, "
            f"or put a copy in {copy}"
        )
    for files in found:
        if sha256 in (None, files.sha256):
            return files
    raise InputError(
        f"{found[0].folder}: this is not the encoder that the model was trained with. Its checksum "
        f"begins {found[0].sha256[:12]}, and the model needs {sha256!s:.12} ({identifier}). Put "
        f"the original files in {copy}, or train the model again"
    )


def _in_hub_cache(name: str, revision: str | None) -> Path | None:
    from huggingface_hub import try_to_load_from_cache

    with suppress(ValueError):  # a name that the hub does not allow, as the download will say
        config = try_to_load_from_cache(name, CONFIG, revision=revision)
        if isinstance(config, str) and not _missing(Path(config).parent):
            return Path(config).parent
    return None


def _download(name: str, revision: str | None, progress: Progress) -> Path:
    from fnmatch import fnmatch

    from huggingface_hub import hf_hub_download, model_info
    from tqdm import tqdm

    stopped: list[BaseException] = []

    class Bar(tqdm):
        def __init__(self, *_: Any, total: int = 0, initial: int = 0, **__: Any) -> None:
            super().__init__(total=total, initial=initial, disable=True)

        def update(self, n: float | None = 1) -> None:
            self.n += n or 0
            try:
                progress(
                    f"Downloading {name} (MB)", int(self.n / 1e6), int((self.total or 0) / 1e6)
                )
            except BaseException as cancellation:
                stopped.append(cancellation)
                raise

    try:
        listing = model_info(name, revision=revision, timeout=30)
        names = [file.rfilename for file in listing.siblings or []]
        paths = [
            hf_hub_download(name, file, revision=revision, tqdm_class=Bar)
            for pattern in FETCHED
            for file in names
            if fnmatch(file, pattern)
        ]
    except Exception as error:  # the hub's client raises those of its HTTP library too
        if stopped:
            raise stopped[0] from None
        raise ConnectionError(str(error).partition("\n")[0] or type(error).__name__) from error
    if not paths:
        raise InputError(f"{name}: this is not an encoder, as it has no {CONFIG}")
    return Path(paths[0]).parent


def _weights(folder: Path) -> list[Path]:
    return sorted(path for pattern in WEIGHTS for path in folder.glob(pattern))


def _missing(folder: Path) -> list[str]:
    absent = [name for name in (CONFIG, PREPROCESSING) if not (folder / name).is_file()]
    return absent + [WEIGHTS[0]] * (not _weights(folder))


def _files(folder: Path, revision: str | None) -> EncoderFiles:
    with naming_errors(folder):
        if missing := _missing(folder):
            raise InputError(
                f"{folder}: it lacks {' and '.join(missing)}. An encoder must be in the format of "
                "the transformers library, with safetensors weights and its own normalisation. "
                "Pickled weights are never loaded, and timm's format is not read"
            )
        paths = (folder / CONFIG, folder / PREPROCESSING, *_weights(folder))
        versions = tuple(map(file_version, paths))
        return EncoderFiles(folder, revision, _checksum(paths, versions))


@lru_cache(maxsize=8)
def _checksum(paths: tuple[Path, ...], versions: tuple) -> str:
    digest = hashlib.sha256()
    for path in paths:
        with path.open("rb") as file:
            digest.update(hashlib.file_digest(file, "sha256").digest())
    return digest.hexdigest()
