"""Training, and the runs that it makes."""

from isthmus.training.evaluation import Evaluation
from isthmus.training.fitting import fit
from isthmus.training.run import Run
from isthmus.training.saving import load_run

__all__ = ["Evaluation", "Run", "fit", "load_run"]
