"""Method `model=region_svm`: the paper's SVM baseline on the features that ZNN selects."""

from collections.abc import Mapping
from dataclasses import dataclass, field

from scipy.special import expit
from sklearn.metrics.pairwise import rbf_kernel
from sklearn.preprocessing import StandardScaler
from sklearn.svm import SVC

from adx.constraints import PositiveFloat
from adx.methods.one_vs_rest import get_one_vs_rest_classes
from adx.methods.protocol import Context, Explanation
from adx.methods.series_reference import SeriesReference
from adx.methods.znn.base import RegionMethod
from adx.methods.znn.explain import build_selection_tables
from adx.methods.znn.membership import Array
from adx.methods.znn.selection import INNER_FOLD_COUNT, RegionSelection
from adx.methods.znn.targets import BinaryTargets, derive_inner_seed
from adx.scans import Scans


@dataclass(frozen=True)
class _BinarySvm:
    """A fitted selection, scaler and SVM, as arrays that can be saved without pickle."""

    selection: RegionSelection
    mean: Array
    scale: Array = field(metadata={"key": "spread"})
    support_vectors: Array = field(metadata={"key": "vectors"})
    dual_coefficients: Array = field(metadata={"key": "duals"})
    intercept: float

    def predict_probability(self, values: Array) -> Array:
        """Return the sigmoid of the margin, for `values` of shape (rows, regions, features)."""
        table = (self.selection(values).reshape(len(values), -1) - self.mean) / self.scale
        kernel = rbf_kernel(table, self.support_vectors)
        return expit(kernel @ self.dual_coefficients + self.intercept)


@dataclass(frozen=True)
class _State:
    reference: SeriesReference = field(metadata={"key": "known"})
    models: tuple[_BinarySvm, ...] = field(metadata={"key": "machines"})


@dataclass(kw_only=True)
class RegionSvm(RegionMethod):
    """An RBF-kernel SVM on standardized features, with balanced class weights.

    Its uncalibrated probabilities are the sigmoid of the margins.

    Attributes:
        cost: The penalty parameter C.
    """

    cost: PositiveFloat

    state_type = _State

    def fit(self, train: Scans, validation: Scans, context: Context) -> Mapping[str, float]:
        reference = self.build_series_reference(train, INNER_FOLD_COUNT)
        values, seed = self.extract_features(train, reference), derive_inner_seed(context.seed)
        models = tuple(
            self._fit_svm(values, BinaryTargets(train.labels == label, train.subjects, seed=seed))
            for label in get_one_vs_rest_classes(len(train.classes))
        )
        self.state_ = _State(reference, models)
        return {}

    def explain(self, scans: Scans) -> Explanation:
        return Explanation(tables=build_selection_tables(self.summarize_selections(scans.classes)))

    def _fit_svm(self, values: Array, targets: BinaryTargets) -> _BinarySvm:
        selection = RegionSelection.fit(values, targets, self.regions, self.per_region)
        table = selection(values).reshape(len(values), -1)
        scaler, svc = StandardScaler().fit(table), SVC(C=self.cost, gamma="auto")
        svc.fit(scaler.transform(table), targets.is_positive, targets.balanced_weights * len(table))
        parameters = svc.support_vectors_, svc.dual_coef_[0], svc.intercept_[0]
        return _BinarySvm(selection, scaler.mean_, scaler.scale_, *parameters)
