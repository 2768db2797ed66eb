"""A model in a notebook."""

from functools import partial

import numpy as np
import pandas as pd

from napari_mshan.evaluation import plots
from napari_mshan.evaluation.analysis import Analysis, Panel
from napari_mshan.evaluation.formatting import BRANCHES
from napari_mshan.messages import UNVALIDATED
from napari_mshan.models.model import Model


class ModelAnalysis(Analysis):
    def __init__(self, model: Model) -> None:
        self.model, self.simulated, self.warnings = model, model.card.simulated, model.card.warnings

    def describe(self) -> list[str]:
        model, card, nm = self.model, self.model.card, self.model.wavelengths
        span = "" if nm is None else f", {nm[0]:.0f}–{nm[-1]:.0f} nm"
        kept = ", ".join(f"{BRANCHES[name]} ({w:.0%})" for name, w in card.fusion.weights.items())
        validation = (
            "AUC {auc:.3f} on {slides:.0f} " + "simulated " * self.simulated + "validation slides"
        )
        return [
            f"Model {model.name}: {card.settings.recipe.arch}, {model.parameter_count:,} weights",
            f"Classes: {', '.join(model.classes)}",
            f"Reads {card.acquisition.band_count} bands{span}, with {kept}",
            validation.format(**card.validation) if card.validated else UNVALIDATED,
            *card.cautions,
        ]

    def make_tables(self) -> dict[str, pd.DataFrame]:
        settings = self.model.card.settings.options()
        return {"settings": pd.DataFrame(settings.items(), columns=["setting", "value"])}

    def make_panels(self) -> dict[str, Panel]:
        """The spectra that it was trained on."""
        domain, bands = self.model.domain, self.model.card.acquisition.bands
        if not domain.whitening.size:
            return {}
        spread = np.sqrt(np.diag(np.linalg.inv(domain.whitening @ domain.whitening.T)))
        curve = plots.Curve("training tissue, ± one SD", bands.axis, domain.centre, spread, "grey")
        data = pd.DataFrame(
            {plots.band_column(bands): bands.axis, "mean": domain.centre, "sd": spread}
        )
        draw = partial(
            plots.spectra, curves=[curve], unit="Absorbance", xlabel=plots.band_axis_name(bands)
        )
        return {"training-spectra": Panel(draw, data)}
