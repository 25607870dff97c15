"""Photos and 3D scans to vectors. Importing this package loads no image library."""

from faceveil.embedders.batch import embed
from faceveil.embedders.captures import Failure, is_capture
from faceveil.embedders.models import Model, known_threshold, load_model, model_for
from faceveil.embedders.preview import write_previews
from faceveil.embedders.resuming import resuming

__all__ = [
    "Failure",
    "Model",
    "embed",
    "is_capture",
    "known_threshold",
    "load_model",
    "model_for",
    "resuming",
    "write_previews",
]
