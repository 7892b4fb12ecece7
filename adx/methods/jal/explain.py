"""JAL's explanation: gradient maps, their agreement with the Jacobian, and their figures."""

from collections import defaultdict
from collections.abc import Callable
from dataclasses import dataclass
from typing import TYPE_CHECKING

import numpy as np
from numpy.typing import NDArray
from scipy import ndimage

from adx.imaging.slices import draw_slices, label_slices
from adx.methods.jal.agreement import compute_agreement
from adx.methods.jal.inference import compute_input_gradients
from adx.methods.jal.loader import JACOBIAN_VOLUMES, MultimodalLoader
from adx.methods.jal.network import JalNetwork
from adx.methods.protocol import Case, Chart, Explanation
from adx.scans import Volume, compute_subject_weights

if TYPE_CHECKING:
    from matplotlib.figure import Figure

MetricRow = dict[str, float]

MAP_CAPTION = (
    "The top row is the network's input. The gradient is bright where the probabilities are most "
    "sensitive to the input. The Jacobian is red where the brain is larger than the template, and "
    "blue where it is smaller."
)
INPUT_TITLES = {"image": "T1", "grey": "Gray matter", "ct": "CT"}
MODALITY_TITLES = ("MRI", "CT")
METRIC_PREFIXES = ("agreement", "ct_agreement")
"""By modality index, like `MODALITY_TITLES`."""
MAX_VOLUME_RATIO = 2.0
"""The upper limit of the Jacobian's color scale."""


@dataclass(frozen=True)
class GradientFigure:
    """The three maps of one modality.

    Attributes:
        image: The network's input, shape (X, Y, Z).
        gradient: The magnitude of the input gradient, shape (X, Y, Z).
        log_jacobian: Shape (X, Y, Z).
        affine: Voxel indices to coordinates in mm, shape (4, 4).
        image_title: The label of the first row.
    """

    image: NDArray[np.floating]
    gradient: NDArray[np.floating]
    log_jacobian: NDArray[np.floating]
    affine: NDArray[np.float64]
    image_title: str

    def draw_slices(self, figure: "Figure") -> None:
        """Draw one row of slices per map, through the maximum of the smoothed gradient."""
        spacing = np.linalg.norm(self.affine[:3, :3], axis=0)
        smoothed = ndimage.gaussian_filter(self.gradient * (self.image > 0), 4 / spacing)
        center = [int(index) for index in np.unravel_index(smoothed.argmax(), smoothed.shape)]
        extent = spacing * self.image.shape
        widths = [extent[1], extent[0], extent[0]]
        figure.set_size_inches(7.5, 3 * 6.3 * max(extent[1:]) / sum(widths) + 0.6)
        limit, peak = np.log(MAX_VOLUME_RATIO), np.percentile(self.gradient, 99.9) or 1
        rows = (
            (self.image_title, self.image, "gray", {0: "0", 1: "1"}),
            ("Gradient", self.gradient / peak, "inferno", {0: "0", 1: "max"}),
            ("Jacobian", self.log_jacobian, "RdBu_r", {-limit: "0.5", 0: "1", limit: "2"}),
        )
        panels = figure.subplots(3, 3, width_ratios=widths)
        for row, (title, values, colormap, ticks) in zip(panels, rows, strict=True):
            style = {"cmap": colormap, "clim": (min(ticks), max(ticks))}
            series = "ln Jacobian" if values is self.log_jacobian else title
            axes_image = draw_slices(row, values, center, self.affine, label=series, **style)
            colorbar = figure.colorbar(axes_image, ax=row, shrink=0.8, aspect=12, pad=0.01)
            colorbar.set_ticks(list(ticks), labels=list(ticks.values()))
            row[0].set_ylabel(title)
        label_slices(panels[0], center, self.affine, fontsize=7)


@dataclass(frozen=True)
class Explainer:
    """Builds the explanation of a loader's scans.

    Attributes:
        network: The trained network.
        loader: The scans to explain, without Jacobian channels.
        threshold: A voxel counts as changed if |ln J| exceeds this.
        compute_evidence: Maps a scan index to its signed evidence for disease. If None, the
            normalized gradient magnitude is used as relevance.
    """

    network: JalNetwork
    loader: MultimodalLoader
    threshold: float
    compute_evidence: Callable[[int], NDArray[np.floating]] | None

    def build_explanation(self) -> Explanation:
        """Return the agreement metrics, and figures of the mean maps and of the first scan."""
        scans = self.loader.scans
        rows: dict[int, list[MetricRow]] = defaultdict(list)
        sums: dict[int, NDArray[np.float64]] = {}
        for index in range(len(scans)):
            for modality, maps in self._compute_maps(index).items():
                rows[modality].append(self._measure_agreement(index, modality, maps))
                gradient = maps.gradient / (maps.gradient.sum() or 1)
                volumes = np.array([maps.image, gradient, maps.log_jacobian], np.float64)
                sums[modality] = sums.get(modality, 0) + volumes

        metrics: dict[str, float] = {}
        charts = []
        for modality, modality_rows in rows.items():
            for name, mean in self._average_rows(modality_rows).items():
                metrics[f"{METRIC_PREFIXES[modality]}/{name}"] = mean
            image, gradient, log_jacobian = sums[modality] / len(modality_rows)
            image_title = INPUT_TITLES["ct" if modality else self.loader.channels[0]]
            maps = GradientFigure(image, gradient, log_jacobian, scans.affine, image_title)
            title = f"Mean {MODALITY_TITLES[modality]} gradient and Jacobian"
            caption = f"Means over {len(modality_rows)} held-out scans. {MAP_CAPTION}"
            charts.append(Chart(title, caption, maps.draw_slices))
        if "ct" in self.loader.channels:
            has_ct = self.loader.has_modality[:, -1]
            metrics["fusion/with_ct"] = float(np.average(has_ct, weights=scans.weights))
        return Explanation(
            metrics=metrics,
            tables={METRIC_PREFIXES[modality]: rows[modality] for modality in rows},
            exhibits=[*charts, *_build_scan_charts(self._compute_maps(0))],
            evidence=self.compute_evidence or self._compute_relevance,
            is_relevance=self.compute_evidence is None,
            case=self._build_case,
        )

    def _compute_maps(self, index: int) -> dict[int, GradientFigure]:
        """Return the maps of each modality that scan `index` has, by modality index."""
        scans = self.loader.scans
        gradients = compute_input_gradients(self.network, self.loader, index)
        is_ct, maps = np.array(self.loader.channels) == "ct", {}
        names: list[Volume] = [self.loader.channels[0], "ct"]
        for modality, name in enumerate(names[: 1 + is_ct.any()]):
            if self._has_modality(modality)[index]:
                log_jacobian = np.log(scans.read(JACOBIAN_VOLUMES[modality], index))
                magnitude = np.linalg.norm(gradients[is_ct == modality], axis=0)
                volumes = scans.read(name, index), magnitude, log_jacobian
                maps[modality] = GradientFigure(*volumes, scans.affine, INPUT_TITLES[name])
        return maps

    def _has_modality(self, modality: int) -> NDArray[np.bool_]:
        """Return whether each scan has the MRI (0) or the CT (1), which is the last channel."""
        return self.loader.has_modality[:, -modality]

    def _compute_relevance(self, index: int) -> NDArray[np.floating]:
        magnitude = sum(maps.gradient for maps in self._compute_maps(index).values())
        return np.asarray(magnitude / (np.sum(magnitude) or 1))

    def _measure_agreement(self, index: int, modality: int, maps: GradientFigure) -> MetricRow:
        """Return a scan's agreement with its Jacobian and, as a control, the next subject's."""
        scans = self.loader.scans
        mask = scans.read("mask", index) > 0
        gradient, log_jacobian = maps.gradient[mask], maps.log_jacobian[mask]
        row = {"scan": index, **compute_agreement(gradient, log_jacobian, self.threshold)}
        is_other_subject = scans.subjects != scans.subjects[index]
        candidates = np.flatnonzero(self._has_modality(modality) & is_other_subject)
        if len(candidates):
            control_index = candidates[np.searchsorted(candidates, index) % len(candidates)]
            log_jacobian = np.log(scans.read(JACOBIAN_VOLUMES[modality], control_index)[mask])
            control = compute_agreement(gradient, log_jacobian, self.threshold)
            row |= {f"other_{name}": control[name] for name in ("enrichment", "spearman", "dice")}
        return row

    def _average_rows(self, rows: list[MetricRow]) -> dict[str, float]:
        """Return each metric's mean over subjects, and the number of scans with NaN metrics."""
        subjects = self.loader.scans.subjects[[int(row["scan"]) for row in rows]]
        means = {"undefined": float(sum(np.isnan(row["energy"]) for row in rows))}
        for name in sorted(rows[0].keys() - {"scan"}):
            values = np.array([row[name] for row in rows])
            if (is_finite := np.isfinite(values)).any():
                weights = compute_subject_weights(subjects[is_finite])
                means[name] = float(np.average(values[is_finite], weights=weights))
        return means

    def _build_case(self, index: int) -> Case:
        scan_maps, rows = self._compute_maps(index), []
        for modality, maps in scan_maps.items():
            agreement = self._measure_agreement(index, modality, maps)
            row = {
                "Image": MODALITY_TITLES[modality],
                "Deformed fraction of the brain": _format_percent(agreement["changed"]),
                "Fraction of the squared gradient there": _format_percent(agreement["energy"]),
            }
            rows.append(row)
        summary = (
            "The figures show where the network is sensitive to this scan, and where the brain "
            f"differs from the template in volume by more than {np.expm1(self.threshold):.0%}. "
            "Overlap between the two does not show that the prediction is correct."
        )
        if "ct" in self.loader.channels and len(scan_maps) == 1:
            summary += " There is no CT, so the prediction uses only the MRI."
        return Case(summary, rows, _build_scan_charts(scan_maps))


def _build_scan_charts(scan_maps: dict[int, GradientFigure]) -> list[Chart]:
    return [
        Chart(
            f"One scan's {MODALITY_TITLES[index]} gradient and Jacobian",
            MAP_CAPTION,
            maps.draw_slices,
        )
        for index, maps in scan_maps.items()
    ]


def _format_percent(fraction: float) -> str:
    return f"{fraction:.0%}" if np.isfinite(fraction) else "undefined"
