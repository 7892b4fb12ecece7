"""The interface between the experiment and a classifier, and the types that it exchanges."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import TYPE_CHECKING, Literal, Protocol, runtime_checkable

import numpy as np
from numpy.typing import NDArray

from adx.methods.calibration import NO_CLASS, select_classes
from adx.scans import Scans, Volume
from adx.training.config import Context

if TYPE_CHECKING:
    from matplotlib.figure import Figure

Need = Volume | Literal["age", "series"]
Box = tuple[slice, ...]


@dataclass(frozen=True)
class Prediction:
    """The output of a classifier.

    Attributes:
        probabilities: Shape (scans, classes).
        abstained: True for the scans without a predicted class, shape (scans,).
        unusual: True for the scans that are outliers relative to the training set, shape (scans,).
        thresholds: The decision thresholds, shape (classes,). `ModelBundle` sets them, and a method
            leaves them None.
    """

    probabilities: NDArray[np.float64]
    abstained: NDArray[np.bool_] | None = None
    unusual: NDArray[np.bool_] | None = None
    thresholds: NDArray[np.float64] | None = None

    @property
    def class_indices(self) -> NDArray[np.intp]:
        """The predicted class of each scan, or `NO_CLASS`. Without thresholds it is the argmax."""
        if self.thresholds is None:
            indices = self.probabilities.argmax(axis=1)
        else:
            indices = select_classes(self.probabilities, self.thresholds)
        return indices if self.abstained is None else np.where(self.abstained, NO_CLASS, indices)


@dataclass(frozen=True)
class PatchView:
    """A close-up of a box, on the grid of the explained scans.

    Attributes:
        title: The source of the patch.
        caption: The text below the title.
        slices: The sagittal, coronal and axial slices of a window around the box, in [0, 1], as
            `extract_slices` returns them.
        box: One slice per axis, relative to the window.
    """

    title: str
    caption: str
    slices: Sequence[NDArray[np.floating]]
    box: Box


@dataclass(frozen=True)
class Exhibit:
    """A figure of brain slices with a bounding box or a signed overlay.

    Attributes:
        title: The heading of the figure.
        caption: The text below the figure.
        brain: The background image, shape (D, H, W).
        box: One slice per axis of `brain`.
        overlay: A signed map, shape (D, H, W).
        patches: Close-ups that a `Case` shows side by side, below the figure.
    """

    title: str
    caption: str
    brain: NDArray[np.floating]
    box: Box | None = None
    overlay: NDArray[np.floating] | None = None
    patches: Sequence[PatchView] = ()


@dataclass(frozen=True)
class Chart:
    """An arbitrary figure. `draw` fills an empty Matplotlib figure, and may set its size."""

    title: str
    caption: str
    draw: Callable[["Figure"], None]


@dataclass(frozen=True)
class Case:
    """The explanation of one scan's prediction, for a reader who has not read the manual.

    Attributes:
        summary: A few plain sentences on the raw output. It names no predicted class: the decision
            rule selects that.
        rows: The rows of a table, as cell text by column title.
        exhibits: The figures, in display order.
    """

    summary: str
    rows: Sequence[Mapping[str, str]] = ()
    exhibits: Sequence[Exhibit | Chart] = ()


@dataclass(frozen=True)
class Explanation:
    """The explanation of a model and of its predictions.

    Attributes:
        metrics: Logged with the fold's scores. An undefined value is omitted.
        tables: Rows by name, saved as `<name>.csv`. A `scan` column contains indices into the
            explained scans, and is saved as their subject and session.
        exhibits: Shown in the report, in descending order of importance.
        evidence: Maps a scan index to an attribution map of shape (D, H, W), which is positive
            for disease (any class but the first) and negative against it.
        is_relevance: Whether the maps are non-negative and independent of the predicted class.
            The run then averages them in template space.
        case: Maps a scan index to the content of its page. By default, the page shows `evidence`.
        arrays: Saved as `explanation.safetensors`, as extra data for a report section.
    """

    metrics: Mapping[str, float] = field(default_factory=dict)
    tables: Mapping[str, Sequence[Mapping[str, object]]] = field(default_factory=dict)
    exhibits: Sequence[Exhibit | Chart] = ()
    evidence: Callable[[int], NDArray[np.floating]] | None = None
    is_relevance: bool = False
    case: Callable[[int], Case] | None = None
    arrays: Mapping[str, NDArray] = field(default_factory=dict)


@runtime_checkable
class Method(Protocol):
    """A classifier. Its constructor takes only settings, and every fold gets a new copy.

    It may also have `preflight()`, which `adx train` calls before any preprocessing, to
    download or validate the files that `fit` reads. Opening a finished run never calls it.
    """

    @property
    def name(self) -> str:
        """The name used for run directories and result rows."""

    @property
    def needs(self) -> frozenset[Need]:
        """The required inputs. Scans that lack one are excluded."""

    def fit(self, train: Scans, validation: Scans, context: Context) -> Mapping[str, float]:
        """Train the model and return metrics of the fit.

        Args:
            train: The scans to fit the parameters on.
            validation: The scans for model selection, such as the choice of an epoch.
            context: The seed, the trainer configuration and the progress callbacks.
        """

    def predict(self, scans: Scans) -> Prediction:
        """Return raw probabilities, independently per scan. `ModelBundle` calibrates them."""

    def explain(self, scans: Scans) -> Explanation:
        """Explain the model and its predictions for `scans`, using only the saved state."""

    def save(self, directory: Path) -> None:
        """Write the fitted state into an existing `directory`."""

    def load(self, directory: Path) -> None:
        """Read the state that `save` wrote into `directory`, given the same settings."""
