"""What the fits of one run share."""

from collections.abc import Callable
from dataclasses import dataclass, field
from functools import partial

import numpy as np
import torch
from lightning_fabric import Fabric

from napari_mshan.evaluation.metrics import auc
from napari_mshan.io.cube import Modality, spread
from napari_mshan.io.outlines import UNKNOWN, Outlines, field_classes
from napari_mshan.models.chunks import SAMPLED_FIELDS
from napari_mshan.models.devices import Budget
from napari_mshan.models.fusion import Branch
from napari_mshan.models.mean_spectrum import mean_spectra
from napari_mshan.models.model import Model
from napari_mshan.models.network import Network
from napari_mshan.models.preprocessor import Preprocessor
from napari_mshan.models.screen import PixelLimits
from napari_mshan.progress import Progress
from napari_mshan.runs import Run
from napari_mshan.settings.resolution import Settings
from napari_mshan.training.bag_features import BagFeatures
from napari_mshan.training.cohort_features import CohortFeatures
from napari_mshan.training.history import History
from napari_mshan.training.loop import Trainer
from napari_mshan.training.schedule import Epoch
from napari_mshan.training.sharing import SharedWork
from napari_mshan.training.validated_cohort import ValidatedCohort


@dataclass
class RunContext:
    cohort: ValidatedCohort
    settings: Settings
    run: Run
    parent: Model | None
    fabric: Fabric
    progress: Progress
    features: CohortFeatures | BagFeatures | None
    fits: int
    """How many times the run trains each branch."""
    shared: SharedWork
    field_labels: dict[int, Outlines]
    """By slide. They are for scoring, and no model that is kept learns from them."""
    budget: Budget
    history: History
    _spectra: dict[int, np.ndarray] = field(default_factory=dict)

    @property
    def branches(self) -> set[Branch]:
        """Those that the run fits, the linear baselines among them."""
        modality, learnt = self.cohort.acquisition.modality, self.settings.recipe.spectral_encoder
        wanted: dict[Branch, object] = {
            "network": learnt,
            "mean_spectrum": learnt and self.features and modality is Modality.SPECTRAL,
            "shape": self.features,
            "linear_spectrum": modality is not Modality.FEATURES,
            "linear_features": self.features,
        }
        return {name for name, condition in wanted.items() if condition}

    def mean_spectrum(self, index: int) -> np.ndarray:
        """(band,). That of pictures is only a baseline, for which some of the fields will do."""
        if index not in self._spectra:
            self._spectra[index] = self.shared.get(("spectrum", index), partial(self._mean, index))
        return self._spectra[index]

    def _mean(self, index: int) -> np.ndarray:
        acquisition, fields = self.cohort.acquisition, self.cohort.samples[index].fields
        if acquisition.modality is Modality.PICTURE:
            fields = spread(fields, SAMPLED_FIELDS)
        reader = Preprocessor(acquisition, self.settings.preprocessing, limits=PixelLimits())
        spectra = np.ma.masked_invalid(mean_spectra(fields, reader))
        return spectra.mean(axis=0).filled(0)

    def truth(self, index: int) -> Outlines | None:
        """What is known of the classes within a slide."""
        return self.field_labels.get(index) or self.cohort.outlines.get(index)

    def knows_fields(self, index: int) -> bool:
        """Whether the slide counts in the instance AUC. A normal one needs no outlines."""
        wanted = self.field_labels or self.cohort.outlines
        return bool(wanted and (self.truth(index) or not self.cohort.labels[index]))

    def instance_monitor(
        self, indices: np.ndarray, field_scores: Callable[[int], np.ndarray]
    ) -> Callable[[], float]:
        """A function that gives the instance AUC of these slides under the current weights."""
        cohort = self.cohort
        known = [i for i in indices.tolist() if i < len(cohort.rows) and self.knows_fields(i)]
        if not any(cohort.labels[known]):
            return lambda: np.nan
        classes = np.concatenate(
            [
                field_classes(cohort.samples[i].fields, self.truth(i), not cohort.labels[i])
                for i in known
            ]
        )

        @torch.inference_mode()
        def monitor() -> float:
            scores = np.concatenate(list(map(field_scores, known)))
            return auc(classes[classes != UNKNOWN] > 0, scores[classes != UNKNOWN])

        return monitor

    def run_trainer(
        self,
        name: str,
        trainer: Trainer,
        validate: Callable[[Network], torch.Tensor],
        labels: np.ndarray,
        instance_auc: Callable[[], float],
    ) -> Network:
        """Train from the checkpoint, if there is one, and keep the run's history."""
        if trainer.checkpoint.exists():
            trainer.state.restore(trainer.checkpoint, self.settings.recipe.aggregator)
        epochs = trainer.schedule.epochs
        return trainer.run(
            validate, labels, instance_auc, lambda history: self.record(name, history, epochs)
        )

    def record(self, name: str, history: list[Epoch], epochs: int) -> None:
        self.history.fits[name] = history
        if self.fabric.is_global_zero:
            self.history.update()
        networks = self.fits * len(self.branches & {"network", "shape"})
        self.progress(
            "Training", (len(self.history.fits) - 1) * epochs + len(history), networks * epochs
        )
