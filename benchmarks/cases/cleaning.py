"""Imputation, outliers, near-duplicates and neighbor graphs."""

from functools import partial

import numpy as np
from sklearn.impute import KNNImputer
from sklearn.neighbors import KNeighborsTransformer, LocalOutlierFactor

import nearkin as nk
from benchmarks.environment import get_shared_path
from benchmarks.harness import Case

MISSING_FRACTION = 0.1


def make_latent_rows(row_count: int, column_count: int) -> np.ndarray:
    """Return columns that are nonlinear functions of four latent variables."""
    rng = np.random.default_rng(0)
    mixtures = rng.normal(size=(row_count, 4)) @ rng.normal(size=(4, column_count))
    return np.tanh(mixtures / 2) + 0.2 * np.sin(mixtures) + 0.05 * rng.normal(size=mixtures.shape)


def load_houses() -> np.ndarray:
    table = nk.read(get_shared_path("tables/california_housing.csv.gz")).drop("ocean_proximity")
    return table.drop_nulls()[:20_000].to_numpy()


def mask_values(make_rows):
    """Return the rows with and without missing values, as z-scores: otherwise KNNImputer does far worse."""
    complete = make_rows()
    complete = (complete - complete.mean(axis=0)) / complete.std(axis=0)
    is_missing = np.random.default_rng(1).random(complete.shape) < MISSING_FRACTION
    return np.where(is_missing, np.nan, complete), complete


def check_imputation(actual, reference, incomplete, complete):
    def compute_rmse(imputed):
        return np.sqrt(np.mean((imputed - complete)[np.isnan(incomplete)] ** 2))

    reference_rmse = compute_rmse(np.nan_to_num(incomplete) if reference is None else reference)
    assert compute_rmse(actual) < reference_rmse
    return f"RMSE {compute_rmse(actual):.3f} against {reference_rmse:.3f}" + " for the mean" * (
        reference is None
    )


def make_imputation_case(name: str, make_rows, has_peer: bool = True) -> Case:
    return Case(
        f"impute {name}",
        partial(mask_values, make_rows),
        lambda incomplete, _: nk.Imputer().fit_transform(incomplete),
        {"KNNImputer": lambda incomplete, _: KNNImputer().fit_transform(incomplete)} if has_peer else {},
        check_imputation,
        target=10 if has_peer else None,
        memory_limit=None if has_peer else 1000,
        rounds=1 if has_peer else 0,
    )


def make_outlier_case(row_count: int, column_count: int) -> Case:
    def run_scikit_learn(algorithm, points):
        return LocalOutlierFactor(algorithm=algorithm, n_jobs=-1).fit(points).negative_outlier_factor_

    is_suitable = {"kd_tree": column_count <= 20, "brute": column_count >= 20}
    return Case(
        f"local outlier factors, {row_count:,} x {column_count}",
        partial(make_latent_rows, row_count, column_count),
        lambda points: nk.OutlierDetector(metric="euclidean").fit(points).negative_outlier_factor_,
        {
            f"scikit-learn {name}": partial(run_scikit_learn, name)
            for name in is_suitable
            if is_suitable[name]
        },
        lambda actual, reference, _: np.testing.assert_allclose(actual, reference, rtol=1e-6),
        target=3,
        rounds=2,
    )


def build_scikit_learn_graph(points):
    return KNeighborsTransformer(n_neighbors=30, n_jobs=-1).fit_transform(points)


def check_graph(actual, reference, _):
    assert (actual.indices == reference.indices).mean() > 0.9999
    np.testing.assert_allclose(actual.data, reference.data, atol=1e-5)


def make_edited_texts(text_count: int = 50_000, copy_count: int = 2000):
    """The last `copy_count` texts repeat the first ones, except for one word in thirty."""
    rng = np.random.default_rng(0)
    words = np.array(["".join(letters) for letters in rng.choice(list("etaoinshrdlucmfwyp"), (20_000, 5))])
    word_indices = (len(words) ** rng.random((text_count, 30))).astype(int) - 1
    word_indices[-copy_count:] = word_indices[:copy_count]
    word_indices[-copy_count:, 15] += 1
    return [" ".join(text) for text in words[word_indices]], copy_count


def find_nearkin_pairs(texts, _):
    return {(group, row) for group, row in nk.duplicates(texts).select("group", "row").rows() if group != row}


def find_datasketch_pairs(texts, _):
    from datasketch import MinHash, MinHashLSH

    shingles = (
        [text[start : start + 5] for start in range(len(text) - 4)] for text in map(str.encode, texts)
    )
    index, pairs = MinHashLSH(threshold=0.75), set()
    for row, signature in enumerate(MinHash.generator(shingles)):
        pairs.update((earlier_row, row) for earlier_row in index.query(signature))
        index.insert(row, signature)
    return pairs


def check_pairs(actual, reference, texts, copy_count):
    expected = {(row, len(texts) - copy_count + row) for row in range(copy_count)}
    assert len(actual & expected) >= 0.99 * copy_count and actual <= expected
    return f"found {len(actual & expected):,} of {copy_count:,} against {len(reference & expected):,}"


CASES = [
    make_imputation_case("20,000 x 10", partial(make_latent_rows, 20_000, 10)),
    make_imputation_case("California, 20,000 x 9", load_houses),
    make_imputation_case("200,000 x 20", partial(make_latent_rows, 200_000, 20), has_peer=False),
    make_outlier_case(100_000, 3),
    make_outlier_case(30_000, 20),
    make_outlier_case(20_000, 100),
    Case(
        "neighbor graph, 20,000 x 50",
        partial(make_latent_rows, 20_000, 50),
        lambda points: nk.NeighborsTransformer(30).fit_transform(points),
        {"scikit-learn": build_scikit_learn_graph},
        check_graph,
        target=2,
        rounds=2,
    ),
    Case(
        "near-duplicates, 50,000 texts",
        make_edited_texts,
        find_nearkin_pairs,
        {"datasketch": find_datasketch_pairs},
        check_pairs,
        target=2,
        rounds=1,
    ),
]
