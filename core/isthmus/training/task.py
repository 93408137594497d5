"""What a model's outputs mean: the loss, the scaling of labels, and the predictions."""

from dataclasses import dataclass

import numpy as np

from isthmus import losses
from isthmus.data.dataset import Targets

LOSSES = {
    "binary": losses.binary_cross_entropy,
    "multiclass": losses.softmax_cross_entropy,
    "regression": losses.squared_error,
}


@dataclass(frozen=True)
class Task:
    """The model learns `(label - mean) / deviation`, which for classes is the label itself."""

    targets: Targets
    mean: tuple[float, ...]
    deviation: tuple[float, ...]

    @classmethod
    def fitted(cls, targets: Targets, training_labels: np.ndarray) -> "Task":
        mean, deviation = np.zeros(len(targets.names)), np.ones(len(targets.names))
        if targets.task == "regression":
            known = np.ma.masked_invalid(training_labels.astype(np.float64))
            mean, deviation = known.mean(0).filled(0), known.std(0).filled(0)
        return cls(targets, tuple(mean.tolist()), tuple(np.where(deviation > 0, deviation, 1).tolist()))

    def scaled(self, labels: np.ndarray) -> np.ndarray:
        return ((labels - np.array(self.mean)) / self.deviation).astype(np.float32)

    def predictions(self, outputs: np.ndarray) -> np.ndarray:
        """Probabilities, or values in the labels' units. A row with an output that isn't finite is NaN."""
        outputs = np.where(np.isfinite(outputs).all(1, keepdims=True), outputs, np.nan)
        if self.targets.task == "regression":
            return outputs * self.deviation + self.mean
        with np.errstate(invalid="ignore"):
            if self.targets.task == "binary":
                return np.exp(-np.logaddexp(0, -outputs))
            return np.exp(outputs - np.logaddexp.reduce(outputs, 1, keepdims=True))
