import networkx as nx
import numpy as np
import pytest
from numpy.testing import assert_allclose

import nearkin as nk
from nearkin.prepare import spectral_coordinates


def test_spectral_coordinates_equal_laplacian_eigenvectors():
    graph = nx.karate_club_graph()
    eigenvectors = np.linalg.eigh(nx.normalized_laplacian_matrix(graph).toarray())[1][:, 1:3]
    expected = eigenvectors / np.sqrt([[degree] for _, degree in graph.degree(weight="weight")])
    for network in (graph, nx.to_pandas_edgelist(graph.to_directed())):
        result = spectral_coordinates(network, weight="weight")
        assert result["node"].to_list() == list(range(34))
        assert_allclose(np.abs(result.select("s1", "s2")), np.abs(expected), atol=1e-6)


@pytest.mark.parametrize(
    ("edges", "options", "message"),
    [
        ({"a": [1, 2], "b": [2, None]}, {}, "both endpoints"),
        ({"a": [1, 2], "b": [2, 3]}, {"count": 2}, "at least 4 nodes, but the network has 3"),
        ({"a": [1, 2], "b": [2, 3], "w": [1, -2]}, {"weight": "w"}, "edge 1 has -2"),
    ],
)
def test_spectral_coordinates_with_invalid_input_raises(edges, options, message):
    with pytest.raises(nk.InputError, match=message):
        spectral_coordinates(edges, **options)
