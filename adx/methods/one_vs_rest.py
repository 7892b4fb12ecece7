"""One-vs-rest helpers. A binary task has a single score, and other tasks have one per class."""

import numpy as np
from numpy.typing import NDArray


def get_one_vs_rest_classes(class_count: int) -> range:
    """Return the indices of the classes that are scored: the second of two, otherwise all."""
    return range(1 if class_count == 2 else 0, class_count)


def expand_coefficients(coefficients: NDArray[np.float64], class_count: int) -> NDArray[np.float64]:
    """Return the coefficients of a logistic regression with one row per class.

    Args:
        coefficients: From scikit-learn, shape (classes, ...), or (1, ...) for two classes. In the
            latter case the row of the first class is implicitly 0.
        class_count: The number of classes.
    """
    zeros = np.zeros((class_count - len(coefficients), *coefficients.shape[1:]))
    return np.concatenate([zeros, coefficients])
