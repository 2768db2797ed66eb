"""From the flat settings of format 1, in a model or a run, to the current ones."""

from napari_mshan.settings.recipes import Options
from napari_mshan.settings.resolution import Settings

CONSTANTS = {
    "dust_absorbance": 2.5,
    "dust_bands": 5,
    "hot_pixel_deviations": 6.5,
    "hot_pixel_bands": 24,
    "attention_region": 4,
    "heads": 4,
    "prototype_sharpness": 5.0,
    "kept_windows": 2,
    "score_gain": 8.0,
    "offset_gain": 30.0,
    "correction": 0.1,
    "teacher_rate": 0.1,
    "top_tiles": 8,
    "scan": True,
    "smallest_map": None,
    "teacher_head": False,
    "bag_tiles": None,
    "hard_mining": True,
    "linear_probe": True,
    "balance_classes": True,
    "gradient_limit": 2.0,
    "augment": True,
}
"""What format 1 left to the code. These never change, whatever the defaults become."""


def settings_from_format_1(stored: Options) -> Options:
    arch, paper = stored["arch"], stored["preset"] == "paper"
    suffix = "-paper" * {"mshan": not stored["tiled"], "dsagl": paper}.get(arch, False)
    added = {
        "encoder": "spectral",
        "split_seed": stored["seed"],
        "spectral_encoder": {"mshan": f"multiscale{suffix}", "dsagl": "vssmamba"}.get(arch, "cnn"),
        "aggregator": arch + suffix,
        "tiled": stored["tiled"] or arch != "mshan",
        "bottleneck": stored["bottleneck"] if stored["basis"] else None,
        "rescore_every": 1 if paper else 2,
        "score_momentum": 0.0 if paper else 0.4,
    }
    return Settings.from_flat(stored | CONSTANTS | added).flat()
