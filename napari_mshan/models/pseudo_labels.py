"""From the teacher's tile scores to the student's targets, and the student's loss."""

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional as F

from napari_mshan.settings.components import DSAGLSettings

CLEAN_QUANTILE = 0.85
"""Below this quantile of the normal slides' scores, a tile is taken to be negative."""
PROBE_UNTIL = 0.3
"""A linear probe alone labels tiles for this share of training."""
WARM_UP = 0.2
"""For this share of training the scores mean little, and tiles take their slide's label."""
SETTLED, FINAL_SMOOTHING = 0.45, 0.02
"""By this share the slide's label has faded to this weight, which lets a missed tile be found."""


def pseudo_labels(
    scores: Tensor, labels: Tensor, slides: Tensor, kind: str, progress: float
) -> Tensor:
    """(tile, K - 1) in [0, 1], from scores of that shape and each tile's slide and label.

    A tile can be positive only for its slide's class. `hybrid_loss` makes them hard or random.
    """
    slide_class = F.one_hot(labels, scores.shape[1] + 1)[:, 1:].float()
    if kind != "posterior":
        low, high = scores.aminmax(dim=0)
        return slide_class * (scores - low) / (high - low).clamp(min=1e-12)
    if progress >= WARM_UP:
        for label in labels[labels > 0].unique().tolist():
            column, in_class = scores[:, label - 1].numpy(), (labels == label).numpy()
            probabilities = posterior(
                column[in_class], column[labels == 0], slides[in_class].numpy()
            )
            smoothing = np.interp(progress, (WARM_UP, SETTLED), (0.5, FINAL_SMOOTHING))
            slide_class[in_class, label - 1] = torch.from_numpy(
                smoothing + (1 - smoothing) * probabilities
            ).float()
    return slide_class


def posterior(mixed: np.ndarray, normal: np.ndarray, slides: np.ndarray) -> np.ndarray:
    """The probability that each tile of the positive slides is positive, given only scores.

    Those tiles are a mixture: `f_mixed = share * f_positive + (1 - share) * f_normal`. Low scores
    hold only normal tiles, which gives the share; an isotonic fit gives the ratio of densities.
    """
    from scipy.optimize import isotonic_regression  # slow to import, and only training needs it

    threshold = np.quantile(normal, CLEAN_QUANTILE)
    normal_share = min(1.0, (mixed <= threshold).mean() / (normal <= threshold).mean())
    is_mixed = np.r_[np.ones(len(mixed)), np.zeros(len(normal))]
    weights = np.where(is_mixed, 1 / len(mixed), 1 / len(normal))
    order = np.argsort(np.r_[mixed, normal], kind="stable")
    fitted = np.empty(len(order))
    fitted[order] = isotonic_regression(is_mixed[order], weights=weights[order]).x
    fitted = fitted[: len(mixed)].clip(1e-6)
    probabilities = np.clip(1 - normal_share * (1 - fitted) / fitted, 0, 1)
    probabilities = probabilities**2 / (probabilities**2 + (1 - probabilities) ** 2)
    # Every positive slide holds a positive tile: most likely its best.
    ranked = np.lexsort((-mixed, slides))
    best = ranked[np.unique(slides[ranked], return_index=True)[1]]
    probabilities[best] = np.maximum(probabilities[best], 0.5)
    return probabilities


def hybrid_loss(
    logits: Tensor, targets: Tensor, teacher_logits: Tensor, settings: DSAGLSettings
) -> Tensor:
    """`(1 - distillation) * weighted CE + distillation * T² * KL(teacher || student)`.

    Only the cross-entropy reads the pseudo-labels, `targets`.
    """
    if settings.pseudo_labels == "hard":
        targets = (targets > 0.5).float()
    elif settings.pseudo_labels == "random":
        targets = torch.randint(2, targets.shape).to(targets)
    weighted = -(
        targets * F.logsigmoid(logits)
        + settings.negative_weight * (1 - targets) * F.logsigmoid(-logits)
    )
    temperature = settings.temperature
    teacher = (teacher_logits / temperature).sigmoid()
    divergence = F.binary_cross_entropy_with_logits(logits / temperature, teacher, reduction="none")
    divergence = divergence + torch.xlogy(teacher, teacher) + torch.xlogy(1 - teacher, 1 - teacher)
    return (
        (1 - settings.distillation) * weighted + settings.distillation * temperature**2 * divergence
    ).mean()
