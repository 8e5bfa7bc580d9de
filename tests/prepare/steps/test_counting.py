import networkx as nx
import pytest
from numpy.testing import assert_allclose
from sklearn.feature_extraction.text import CountVectorizer, TfidfVectorizer

from nearkin.prepare import Neighborhoods, Spectra, Terms
from tests.prepare.steps.samples import TEXTS


@pytest.mark.parametrize(
    ("weights", "vectorizer_class"), [("counts", CountVectorizer), ("tfidf", TfidfVectorizer)]
)
def test_terms_on_new_texts_matches_scikit_learn(weights, vectorizer_class):
    vectorizer, queries = vectorizer_class().fit(TEXTS), ["WORD1 word1, Café unseen", "", None, TEXTS[0]]
    step = Terms(weights).fit({"t": TEXTS})
    names = [f"t={word}" for word in vectorizer.get_feature_names_out()]
    expected = vectorizer.transform([text or "" for text in queries]).toarray()
    result = step.transform({"t": queries}).fill_null(0)
    assert_allclose(result.select(names), expected, rtol=1e-6)
    assert_allclose(step.sparse({"t": queries}).toarray(), result, rtol=1e-6)


def test_spectra_inner_product_equals_spectrum_kernel():
    counts = Spectra(3, on="w").fit_transform({"w": ["statistics", "computation"]})
    assert counts.to_numpy().prod(axis=0).sum() == 2
    assert counts["w=ati"].to_list() == [1, 1]


def test_neighborhoods_inner_product_equals_subtree_kernel():
    graphs = [nx.path_graph(4), nx.star_graph(3), nx.cycle_graph(5)]
    counts = Neighborhoods(1).fit_transform({"g": graphs}).to_numpy()
    assert counts.sum(axis=1).tolist() == [8, 8, 10]
    assert (counts @ counts.T)[0].tolist() == [16 + 4 + 4, 16 + 2 * 3, 20 + 2 * 5]
