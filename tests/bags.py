"""Feature bags as other programs write them."""

import h5py
import numpy as np

WIDTH, SPAN, COLUMNS = 48, 512, 8


def simulated_features(seed, tiles=40, tumour=()):
    """Correlated noise, with a shift in the rows that are `tumour`."""
    fixed, rng = np.random.default_rng(0), np.random.default_rng([1, seed])
    mixing, shift = fixed.normal(size=(6, WIDTH)), fixed.normal(size=WIDTH)
    features = rng.normal(size=(tiles, 6)) @ mixing / 2 + rng.normal(size=(tiles, WIDTH))
    features[list(tumour)] += 1.5 * shift
    return features.astype(np.float32)


def grid(tiles):
    """(x, y), in reading order."""
    return SPAN * np.stack(np.divmod(np.arange(tiles), COLUMNS)[::-1], axis=1) + (1000, 300)


def write_bag(path, features, coords=None, program="clam", encoder="uni_v1", tile_size=128):
    coords = grid(len(features)) if coords is None else coords
    with h5py.File(path, "w") as file:
        if program == "stamp":
            file["feats"] = features.astype(np.float16)
            file["coords"] = (coords * tile_size / SPAN).astype(np.float32)
            file.attrs.update(unit="um", tile_size_um=tile_size, extractor=encoder)
            return path
        file.create_dataset("features", data=features, chunks=(1, *features.shape[1:]))
        file["coords"] = coords
        if program == "trident":
            file["features"].attrs["encoder"] = encoder
            file["coords"].attrs.update(patch_size=256, patch_size_level0=SPAN)
    return path
