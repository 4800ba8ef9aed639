"""LR, FM and FFM in Keras, and export as a SavedModel. Needs the ``tensorflow`` extra."""

from linrank.errors import import_extra

import_extra("tensorflow", "tensorflow")
import_extra("keras", "tensorflow")

from linrank.keras.conversion import from_keras, to_keras, to_layer  # noqa: E402
from linrank.keras.datasets import dataset  # noqa: E402
from linrank.keras.layers import FFM, FM, Linear  # noqa: E402
from linrank.keras.models import build_model, inputs  # noqa: E402
from linrank.keras.optimizer import SparseAdagrad  # noqa: E402
from linrank.keras.savedmodel import export_savedmodel  # noqa: E402

__all__ = [
    "FFM",
    "FM",
    "Linear",
    "SparseAdagrad",
    "build_model",
    "dataset",
    "export_savedmodel",
    "from_keras",
    "inputs",
    "to_keras",
    "to_layer",
]
