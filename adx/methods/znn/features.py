"""Per-region Haar and graph features of one run. They depend on neither labels nor other runs.

For about 100 nodes, dense matrix operations are much faster than a graph library.
"""

from dataclasses import dataclass
from typing import Annotated, Literal

import numpy as np
from numpy.typing import NDArray
from scipy.linalg import expm
from scipy.special import entr

from adx.constraints import Bounds

HAAR_LEVEL_COUNT = 4
Matrix = NDArray[np.float64]

GRAPH_MEASURES = (
    "degree",
    "strength",
    "diversity",
    "betweenness",
    "coreness",
    "subgraph_centrality",
    "eigenvector_centrality",
    "pagerank",
    "whole_brain_assortativity",
    "whole_brain_small_worldness",
)
PAGERANK_DAMPING = 0.85


@dataclass(frozen=True, kw_only=True)
class ZnnFeatures:
    """Haar coefficients, then graph measures: 32 and 10 for a run of 128 samples.

    Attributes:
        haar: Whether to use signed coefficients, as in the paper, or their absolute values.
        density: Fraction of the region pairs that are edges of the graph.
    """

    haar: Literal["signed", "abs"] = "signed"
    density: Annotated[float, Bounds(gt=0, le=1)] = 0.2

    def __call__(self, series: Matrix) -> Matrix:
        """Return shape (regions, features) for a standardized run of shape (samples, regions)."""
        bands = compute_haar_bands(series).T
        graph = compute_graph_measures(threshold_correlations(series, self.density))
        return np.hstack([np.abs(bands) if self.haar == "abs" else bands, graph])

    def get_names(self, sample_count: int) -> list[str]:
        """Return the feature names for a run of `sample_count` samples."""
        sizes = {"d3": sample_count // 8, "d4": sample_count // 16, "a4": sample_count // 16}
        names = [f"{band}_{index + 1}" for band, size in sizes.items() for index in range(size)]
        return [*names, *GRAPH_MEASURES]


def compute_haar_bands(series: Matrix) -> Matrix:
    """Concatenate the bands d3, d4 and a4: from shape (samples, ...) to (samples / 4, ...)."""
    approximation, details = series, []
    for _ in range(HAAR_LEVEL_COUNT):
        even, odd = approximation[0::2], approximation[1::2]
        details.append((even - odd) / np.sqrt(2))
        approximation = (even + odd) / np.sqrt(2)
    return np.concatenate([*details[2:], approximation])


def threshold_correlations(series: Matrix, density: float) -> Matrix:
    """Return a weighted adjacency matrix of the strongest positive correlations.

    Args:
        series: Shape (samples, regions). A constant region has no edges.
        density: Fraction of the region pairs to keep; negative correlations are set to 0.

    Returns:
        A symmetric matrix, shape (regions, regions).
    """
    centered = series - series.mean(axis=0)
    normalized = _divide_safely(centered, np.linalg.norm(centered, axis=0))
    rows, columns = np.triu_indices(series.shape[1], 1)
    values = (normalized.T @ normalized)[rows, columns]
    strongest = np.argsort(-values, kind="stable")[: round(density * len(values))]
    graph = np.zeros((series.shape[1],) * 2)
    graph[rows[strongest], columns[strongest]] = values[strongest].clip(0)
    return graph + graph.T


def compute_graph_measures(graph: Matrix) -> Matrix:
    """Return the `GRAPH_MEASURES` of a weight matrix, shape (nodes, 10); 0 where undefined."""
    adjacency = (graph > 0).astype(np.float64)
    distances, path_counts = _compute_shortest_paths(adjacency)
    columns = [
        adjacency.sum(axis=1),
        graph.sum(axis=1),
        _compute_diversity(graph),
        _compute_betweenness(adjacency, distances, path_counts),
        _compute_coreness(adjacency),
        np.log(expm(adjacency).diagonal()),
        np.abs(np.linalg.eigh(graph)[1][:, -1]) * adjacency.any(axis=1),
        _compute_pagerank(graph),
        _compute_assortativity(adjacency),
        _compute_small_worldness(adjacency, distances),
    ]
    # Remove floating-point differences between equal values; min-max scaling would amplify them.
    return np.column_stack(np.broadcast_arrays(*columns)).round(12)


def detect_communities(graph: Matrix) -> NDArray[np.int64]:
    """Return each node's community index, by greedy modularity (Clauset, Newman and Moore 2004)."""
    fractions = _divide_safely(graph, graph.sum())
    gain = fractions - np.outer(fractions.sum(axis=1), fractions.sum(axis=1))
    np.fill_diagonal(gain, -np.inf)
    communities = np.arange(len(graph))
    while gain.max() > 0:
        target, source = np.unravel_index(gain.argmax(), gain.shape)
        gain[target] = gain[:, target] = gain[target] + gain[source]
        gain[source] = gain[:, source] = -np.inf
        communities[communities == source] = target
    return np.unique(communities, return_inverse=True)[1]


def _divide_safely(numerator: Matrix, denominator: Matrix | float) -> Matrix:
    """Return the quotient, or 0 where `denominator` is not positive."""
    return np.where(denominator > 0, numerator, 0) / np.where(denominator > 0, denominator, 1)


def _compute_diversity(graph: Matrix) -> Matrix:
    communities = detect_communities(graph)
    community_count = communities.max() + 1
    strengths = graph @ np.eye(community_count)[communities]
    fractions = _divide_safely(strengths, graph.sum(axis=1, keepdims=True))
    return _divide_safely(entr(fractions).sum(axis=1), np.log(community_count))


def _compute_shortest_paths(adjacency: Matrix) -> tuple[Matrix, Matrix]:
    """Return the length (0 if unreachable) and the number of shortest paths for each node pair."""
    distances, path_counts = np.zeros_like(adjacency), np.eye(len(adjacency))
    frontier = path_counts
    for step in range(1, len(adjacency)):
        frontier = (frontier @ adjacency) * (path_counts == 0)
        if not frontier.any():
            break
        path_counts += frontier
        distances[frontier > 0] = step
    return distances, path_counts


def _compute_betweenness(adjacency: Matrix, distances: Matrix, path_counts: Matrix) -> Matrix:
    """Return normalized betweenness by Brandes' algorithm, vectorized over the source nodes."""
    dependency = np.zeros_like(adjacency)
    for step in range(int(distances.max()), 1, -1):
        per_path = _divide_safely((1 + dependency) * (distances == step), path_counts)
        dependency += (per_path @ adjacency) * (distances == step - 1) * path_counts
    return _divide_safely(dependency.sum(axis=0), (len(adjacency) - 1) * (len(adjacency) - 2))


def _compute_coreness(adjacency: Matrix) -> Matrix:
    core, remaining, level = np.zeros(len(adjacency)), np.ones(len(adjacency), bool), 0.0
    while remaining.any():
        degree = adjacency @ remaining
        level = max(level, degree[remaining].min())
        is_removed = remaining & (degree <= level)
        core[is_removed], remaining = level, remaining & ~is_removed
    return core


def _compute_pagerank(graph: Matrix) -> Matrix:
    size, strength = len(graph), graph.sum(axis=0)
    transitions = np.where(strength > 0, _divide_safely(graph, strength), 1 / size)
    teleportation = np.full(size, (1 - PAGERANK_DAMPING) / size)
    return np.linalg.solve(np.eye(size) - PAGERANK_DAMPING * transitions, teleportation)


def _compute_assortativity(adjacency: Matrix) -> float:
    degrees = adjacency.sum(axis=1)[np.array(adjacency.nonzero())]  # Shape (2 endpoints, edges).
    return np.corrcoef(degrees)[0, 1] if degrees.size and np.ptp(degrees) else 0.0


def _compute_small_worldness(adjacency: Matrix, distances: Matrix) -> float:
    node_count, degree = len(adjacency), adjacency.sum(axis=1)
    if degree.mean() <= 1:
        return 0.0
    clustering = (adjacency @ adjacency * adjacency).sum() / (degree @ (degree - 1))
    random_length = np.log(node_count) / np.log(degree.mean())
    relative_length = distances[distances > 0].mean() / random_length
    return clustering / (degree.mean() / (node_count - 1)) / relative_length
