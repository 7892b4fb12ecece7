"""Tests of the Haar and graph features against worked examples and reference libraries."""

import networkx as nx
import numpy as np
import pytest
import pywt
from hypothesis import given
from hypothesis import strategies as st
from scipy.stats import entropy

from adx.methods.znn.features import (
    GRAPH_MEASURES,
    ZnnFeatures,
    compute_graph_measures,
    compute_haar_bands,
    detect_communities,
    threshold_correlations,
)
from scripts.benchmark.generated_scans import generate_scans


def compute_named_measures(graph):
    return dict(zip(GRAPH_MEASURES, compute_graph_measures(graph).T, strict=True))


def test_haar_bands_match_worked_example():
    series = np.array([3, 1, 4, 1, 5, 9, 2, 6, 5, 3, 5, 8, 9, 7, 9, 3], float)
    np.testing.assert_allclose(
        compute_haar_bands(series), [-4.596194, -2.474874, -4.5, 20], atol=1e-5
    )


@given(st.integers(1, 12), st.integers(0, 1000))
def test_haar_bands_match_pywavelets(block_count, seed):
    series = np.random.default_rng(seed).normal(size=(16 * block_count, 3))
    a4, d4, d3, *_ = pywt.wavedec(series, "haar", level=4, axis=0)
    np.testing.assert_allclose(compute_haar_bands(series), np.concatenate([d3, d4, a4]), atol=1e-12)


def test_graph_measures_match_worked_example():
    graph = np.zeros((6, 6))
    graph[[0, 0, 1, 2, 3, 3], [1, 2, 2, 3, 4, 5]] = 0.9, 0.8, 0.7, 0.4, 0.6, 0.5
    expected = [
        [2, 1.7, 0, 0, 2, 1.025070, 0.578995, 0.187691],
        [2, 1.6, 0, 0, 2, 1.025070, 0.556877, 0.177540],
        [3, 1.9, 0.742488, 0.6, 2, 1.281536, 0.562375, 0.217396],
        [3, 1.5, 0.836641, 0.7, 1, 1.114318, 0.176944, 0.226308],
        [1, 0.6, 0, 0, 1, 0.495861, 0.064631, 0.101945],
        [1, 0.5, 0, 0, 1, 0.495861, 0.053859, 0.089121],
    ]
    expected = [[*row, -0.5, 1.298251] for row in expected]
    np.testing.assert_allclose(compute_graph_measures(graph + graph.T), expected, atol=1e-5)


@pytest.mark.parametrize(("region_count", "density"), [(90, 0.2), (40, 0.04), (25, 0.5), (12, 0.2)])
def test_graph_measures_match_networkx(region_count, density):
    rng = np.random.default_rng(region_count)
    series = rng.normal(size=(128, 5)) @ rng.normal(size=(5, region_count))
    series += 2 * rng.normal(size=series.shape)
    series[:, 3] = 0
    graph = threshold_correlations(series, density)
    nx_graph, actual = nx.from_numpy_array(graph), compute_named_measures(graph)
    communities = nx.community.greedy_modularity_communities(nx_graph, weight="weight")
    strengths = np.column_stack([graph[:, list(subset)].sum(axis=1) for subset in communities])
    largest = nx_graph.subgraph(max(nx.connected_components(nx_graph), key=len))
    eigenvector = nx.eigenvector_centrality_numpy(largest, weight="weight")
    distances = [
        n for _, lengths in nx.shortest_path_length(nx_graph) for n in lengths.values() if n
    ]
    mean_degree = 2 * nx_graph.number_of_edges() / region_count
    by_node = {
        "degree": nx_graph.degree,
        "strength": nx_graph.degree(weight="weight"),
        "diversity": [entropy(row, base=len(communities)) if row.any() else 0 for row in strengths],
        "betweenness": nx.betweenness_centrality(nx_graph),
        "coreness": nx.core_number(nx_graph),
        "subgraph_centrality": np.log([*nx.subgraph_centrality(nx_graph).values()]),
        "eigenvector_centrality": [eigenvector.get(node, 0) for node in nx_graph],
        "pagerank": nx.pagerank(nx_graph, tol=1e-13, max_iter=1000),
    }
    for name, values in by_node.items():
        np.testing.assert_allclose(
            actual[name], [values[n] for n in nx_graph], atol=1e-8, err_msg=name
        )
    labels = detect_communities(graph)
    assert {frozenset(np.flatnonzero(labels == label)) for label in labels} == set(communities)
    assert actual["whole_brain_assortativity"] == pytest.approx(
        nx.degree_assortativity_coefficient(nx_graph)
    )
    clustering = nx.transitivity(nx_graph) / (mean_degree / (region_count - 1))
    length = np.mean(distances) / (np.log(region_count) / np.log(mean_degree))
    assert actual["whole_brain_small_worldness"] == pytest.approx(clustering / length)


def test_threshold_keeps_the_strongest_positive_correlations():
    series = np.random.default_rng(0).normal(size=(128, 90))
    correlations, graph = np.corrcoef(series.T) - np.eye(90), threshold_correlations(series, 0.2)
    assert np.count_nonzero(graph) == 2 * 801
    np.testing.assert_allclose(graph[graph > 0], correlations[graph > 0])
    assert graph[graph > 0].min() > correlations[graph == 0].max()
    np.testing.assert_allclose(threshold_correlations(series, 1), correlations.clip(0), atol=1e-12)


def test_undefined_measures_are_zero():
    empty, complete = (
        compute_named_measures(np.zeros((5, 5))),
        compute_named_measures(1 - np.eye(5)),
    )
    np.testing.assert_allclose(empty.pop("pagerank"), 0.2)
    assert not np.any(list(empty.values()))
    assert not np.any(
        [complete["whole_brain_assortativity"], complete["diversity"], complete["betweenness"]]
    )


def test_features_are_computed_once_per_run(monkeypatch):
    scans, calls, compute_features = generate_scans(6, (2, 2, 2)), [], ZnnFeatures.__call__
    monkeypatch.setattr(
        ZnnFeatures, "__call__", lambda self, run: calls.append(1) or compute_features(self, run)
    )
    signed = scans.series.compute_cached(ZnnFeatures(), scans.rows)
    subset = scans[2:].hide_labels()
    np.testing.assert_array_equal(
        subset.series.compute_cached(ZnnFeatures(), subset.rows), signed[2:]
    )
    assert len(calls) == 6


def test_features_start_with_the_haar_bands():
    scans = generate_scans(6, (2, 2, 2))
    signed = scans.series.compute_cached(ZnnFeatures(), scans.rows)
    assert signed.shape == (6, 24, 42)
    assert len(ZnnFeatures().get_names(128)) == 42
    np.testing.assert_allclose(signed[0, :, :32], compute_haar_bands(scans.series.values[0]).T)
    magnitudes = scans.series.compute_cached(ZnnFeatures(haar="abs"), scans.rows)
    np.testing.assert_allclose(magnitudes[..., :32], np.abs(signed[..., :32]))
