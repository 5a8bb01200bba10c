"""The class labels in a model file."""

from typing import Any

import numpy as np

from pyramatch._runtime.arrays import Array
from pyramatch.datasets.targets import make_class_array
from pyramatch.storage.state import State


def read_classes(state: State) -> Array:
    """Return the header field `classes` of `state` as a (classes,) array."""

    def is_valid(labels: Any) -> bool:
        classes = make_class_array(labels)
        return classes.ndim == 1 and 2 <= len(np.unique(classes)) == len(classes)

    return make_class_array(state.get_field("classes", "two or more distinct labels", is_valid))
