"""The objects saved in `versions/`: how each is created, queried and given more rows.

The data is computed without a random generator, so that it is the same under every NumPy release. To write
the files of a new format version, run `python -m tests.storage.samples DIRECTORY`. Never rewrite the files of
a released version.
"""

import json
import sys
from collections.abc import Callable
from pathlib import Path
from typing import NamedTuple

import numpy as np
import polars as pl
from scipy import sparse

import nearkin as nk
from nearkin import prepare
from nearkin.distances.strings import StringHamming
from tests.search.approximate.helpers import build_with_graph

TRAIN, TEST = slice(0, 60), slice(60, 64)

ROW_IDS = np.arange(64)
IS_ODD = ROW_IDS % 2 == 1
FRUIT = np.where(IS_ODD, "melon", "apple")
PRICE = 3 * IS_ODD + np.sin(ROW_IDS)
VECTORS = np.sin(np.arange(1, 3001)[:, None] * np.sqrt([2, 3, 5, 7])).astype(np.float32)
WIDE_VECTORS = np.sin(np.arange(1, 65)[:, None] * np.sqrt(np.arange(2, 42))) + IS_ODD[:, None] / 2
MANY_COLUMNS = np.sin(np.arange(1, 65)[:, None] ** 2 * np.sqrt(np.arange(300) + 2.5)).astype(np.float32)
BITS = (WIDE_VECTORS > 0.3).astype(np.int8)
DISTANCES = np.abs(PRICE[:, None] - PRICE[TRAIN])
SPARSE_ROWS = sparse.csr_array(WIDE_VECTORS * BITS)
WORDS = [f"{fruit}{row * 37 % 101}" for row, fruit in enumerate(FRUIT)]
BASKETS = [{f"item{row % step}/{step}" for step in (2, 3, 5, 7, 11)} for row in range(400)]
IMAGES = np.array([np.outer(np.sin(np.arange(12) * (1 + row % 2) + row), np.arange(12)) for row in ROW_IDS])
IMAGES = (10 * (IMAGES + 12)).astype(np.uint8)
SCALAR_TABLE = pl.DataFrame(
    {
        "kg": np.where(ROW_IDS % 9 == 7, np.nan, 4 * IS_ODD + ROW_IDS % 7 / 10),
        "size": np.array(["small", "large", "medium", "large"])[ROW_IDS % 4],
        "skin": np.array(["red", "striped", "green"])[ROW_IDS % 3],
        "picked": [f"2024-{1 + day // 28:02}-{1 + day % 28:02}" for day in ROW_IDS],
    }
)
# An id, a column to drop, a constant, and cells whose notation the file must record.
ANNOTATED_TABLE = SCALAR_TABLE.with_columns(
    crate=pl.Series([f"crate-{row}" for row in ROW_IDS]),
    secret=pl.Series([f"secret-{row % 5}" for row in ROW_IDS]),
    farm=pl.lit("north"),
    cost=pl.Series([f"{row % 11},{row % 7}5 €" for row in ROW_IDS]),
    sold=pl.Series([f"{28 - row % 28:02}/{1 + row % 5:02}/2024" for row in ROW_IDS]),
    ripe=pl.Series(ROW_IDS % 5 < 2),
)
DATED_TABLE = pl.DataFrame(VECTORS[:604, :3]).with_columns(
    day=pl.Series(np.datetime64("2024-01-01") + np.arange(604)),
    shop=pl.Series([f"shop {row % 11}" for row in range(604)]),
)
STRUCTURED_CELLS = {
    "text": [f"a {fruit} that was number {row} in its crate" for row, fruit in enumerate(FRUIT)],
    "string": WORDS,
    "sequence": ["".join("ACGT"[(row * j // 3 + row % 2) % 4] for j in range(12)) for row in ROW_IDS],
    "set": [sorted(basket) for basket in BASKETS[:64]],
    "series": [np.sin(np.arange(8) * (1 + row % 2) + row / 20).tolist() for row in ROW_IDS],
    "vector": VECTORS[:64].tolist(),
    "location": [[40 + row / 50, 179.5 if row % 2 else -179.5] for row in ROW_IDS],
    "graph": [
        {"nodes": ["C", "NO"[row % 2], "CSP"[row % 3]], "sources": [0, 1], "targets": [1, 2]}
        for row in ROW_IDS
    ],
}


class Sample(NamedTuple):
    create: Callable  # returns the object to save
    query: Callable  # takes that object, and returns a list of arrays
    add_rows: Callable | None = None


def describe_predictor(estimator, X, y, train=TRAIN, test=TEST, **fit_options):
    def query(model):
        predictions = getattr(model, "predict_proba", model.predict)(X[test])
        outputs = predictions if isinstance(predictions, list) else [predictions]
        return [*outputs, model.explain(X[test], top=1)["weight"]]

    added = slice(test.start, test.start + 2)
    return Sample(
        lambda: estimator.fit(X[train], y[train], **fit_options),
        query,
        lambda model: model.add(X[added], y[added]),
    )


def describe_index(items, metric, typical_queries=None, **options):
    def create():
        index = nk.Index(items[4:], metric, **options)
        index.remove([0])
        if typical_queries is not None:
            index.calibrate(typical_queries)
        index.search(items[:4], 3)
        return index

    # An approximate search may miss other rows on another CPU, but never a stored row itself.
    queries, k = (items[5:9], 1) if "recall" in options else (items[:4], 3)
    return Sample(create, lambda index: index.search(queries, k), lambda index: index.add(items[:2]))


def describe_step(step, table, y=None):
    def query(fitted):
        output = fitted.transform(table[TEST])
        columns = (column if column.dtype.is_numeric() else column.cast(pl.String) for column in output)
        return [output.columns, *(column.to_list() for column in columns)]

    return Sample(lambda: step.fit(table[TRAIN], y), query)


def make_structured_table(kind):
    return pl.DataFrame({"it": pl.Series(STRUCTURED_CELLS[kind])})


def describe_structured_step(step, kind):
    return describe_step(step.set_params(columns={"it": kind}), make_structured_table(kind))


def describe_estimator(estimator, X, query):
    return Sample(lambda: estimator.fit(X[TRAIN]), lambda fitted: [query(fitted, X[TEST])])


def create_table_index():
    """It has more rows than are fitted again at an update, so the file has an added and a removed one."""
    table = DATED_TABLE.with_row_index("key")
    index = nk.TableIndex(table[4:600], id="key", filter_columns="shop")
    index.add(table[599:], replace=True)
    index.remove(5)
    return index


def create_linked_index():
    """No row is removed, since `save` would then build the index again, without a graph."""
    index = nk.Index(VECTORS[4:1000], "euclidean", method="ivf", recall=0.9)
    assert build_with_graph(index)
    return index


PREDICTORS = {
    "classifier": describe_predictor(nk.Classifier(), SCALAR_TABLE, FRUIT),
    "regressor": describe_predictor(nk.Regressor(), SCALAR_TABLE, PRICE),
    "textbook": describe_predictor(nk.Classifier(3, metric="manhattan", scale="zscore"), VECTORS[:64], FRUIT),
    "reduced": describe_predictor(nk.Regressor(reduce=2), SCALAR_TABLE, PRICE),
    **{
        kind: describe_predictor(
            nk.Regressor(columns={"it": kind}), SCALAR_TABLE.select("skin", it=pl.Series(cells)), PRICE
        )
        for kind, cells in STRUCTURED_CELLS.items()
    },
    "model_image": describe_predictor(nk.Classifier(), IMAGES, FRUIT),
    "model_annotated": describe_predictor(
        nk.Classifier(id="crate", columns={"secret": "ignore", "skin": "nominal"}, class_weight="balanced"),
        ANNOTATED_TABLE,
        FRUIT,
        sample_weight=1 + ROW_IDS[TRAIN] % 3,
    ),
    "model_groups": describe_predictor(nk.Regressor(), SCALAR_TABLE, PRICE, groups=ROW_IDS[TRAIN] // 3),
    "model_outputs": describe_predictor(nk.Regressor(), SCALAR_TABLE, np.c_[PRICE, np.cos(ROW_IDS)]),
    "model_interaction": describe_predictor(
        nk.Regressor(), VECTORS, VECTORS[:, 0] * VECTORS[:, 1], train=slice(0, 600), test=slice(600, 604)
    ),
    "model_trees": describe_predictor(
        nk.Regressor(),
        DATED_TABLE,
        (VECTORS[:604, :3] > -0.3).all(axis=1) + VECTORS[:604, 3] / 9,
        train=slice(0, 600),
        test=slice(600, 604),
    ),
    "model_threshold": describe_predictor(
        nk.Classifier(decision_threshold="f1"), SCALAR_TABLE, [fruit == FRUIT[0] for fruit in FRUIT]
    ),
    "model_wide": describe_predictor(nk.Classifier(), WIDE_VECTORS, FRUIT),
    "model_many_columns": describe_predictor(nk.Regressor(), MANY_COLUMNS, MANY_COLUMNS[:, :2].sum(axis=1)),
    "model_fixed": describe_predictor(
        nk.Regressor(3, metric="euclidean", weights="distance"), VECTORS, PRICE
    ),
    "model_radius": describe_predictor(
        nk.Classifier(radius=2.0, outlier_label="most_frequent"), VECTORS[:64], FRUIT
    ),
    "model_multilabel": describe_predictor(
        nk.Classifier(3, metric="euclidean"), VECTORS[:64], VECTORS[:64, :3] > 0
    ),
    "model_gower": describe_predictor(nk.Classifier(metric="gower"), SCALAR_TABLE, FRUIT),
    "model_cosine": describe_predictor(nk.Regressor(metric="cosine", scale="rank"), SCALAR_TABLE, PRICE),
    "model_levenshtein": describe_predictor(nk.Classifier(metric="levenshtein"), WORDS, FRUIT),
    "model_sparse": describe_predictor(nk.Classifier(), SPARSE_ROWS, FRUIT),
    "model_sparse_reduced": describe_predictor(nk.Classifier(reduce=3), SPARSE_ROWS, FRUIT),
    "model_prepared": describe_predictor(
        nk.Classifier(prepare=[prepare.Bins(3), prepare.Select(2)]), SCALAR_TABLE, FRUIT
    ),
    "model_text_reduced": describe_predictor(nk.Classifier(reduce=3), make_structured_table("text"), FRUIT),
}
ESTIMATORS = {
    "precomputed_outliers": describe_estimator(
        nk.OutlierDetector(5, metric="precomputed"),
        DISTANCES,
        nk.OutlierDetector.score_samples,
    ),
    "imputer": describe_estimator(nk.Imputer(), SCALAR_TABLE, lambda fitted, X: fitted.transform(X)["kg"]),
    "imputer_matrix": describe_estimator(
        nk.Imputer(3, metric="euclidean"),
        np.where(np.arange(256).reshape(64, 4) % 7, VECTORS[:64], np.nan),
        lambda fitted, X: fitted.transform(X),
    ),
    "outliers": describe_estimator(
        nk.OutlierDetector(), SCALAR_TABLE, lambda fitted, X: fitted.score_samples(X)
    ),
    "outliers_wide": describe_estimator(
        nk.OutlierDetector(5, contamination=0.1), WIDE_VECTORS, lambda fitted, X: fitted.decision_function(X)
    ),
    "transformer": describe_estimator(
        nk.NeighborsTransformer(2), VECTORS[:64], lambda fitted, X: fitted.transform(X).toarray()
    ),
}
STEPS = {
    "scale": Sample(
        lambda: prepare.Scale("robust").fit(SCALAR_TABLE[TRAIN]),
        lambda step: [step.transform(SCALAR_TABLE[:4])["kg"]],
    ),
    "step_unfitted": Sample(
        lambda: prepare.Bins(3, "depth", on="kg"),
        lambda step: [step.fit_transform(SCALAR_TABLE)["kg"].cast(pl.String)[:4].to_list()],
    ),
    "step_bins": describe_step(prepare.Bins(3, "depth"), SCALAR_TABLE),
    "step_onehot": describe_step(prepare.OneHot(), SCALAR_TABLE),
    "step_pca": describe_step(prepare.PCA(2), SCALAR_TABLE),
    "step_svd": describe_step(prepare.SVD(2), VECTORS[:64]),
    "step_select": describe_step(prepare.Select(2), SCALAR_TABLE, FRUIT[TRAIN]),
    "step_clean": describe_step(prepare.Clean(["kg < 4.55"], fill=True), SCALAR_TABLE),
    "step_terms": describe_structured_step(prepare.Terms(most=12), "text"),
    "step_lsa": describe_structured_step(prepare.LSA(2), "text"),
    "step_spectra": describe_structured_step(prepare.Spectra(2), "sequence"),
    "step_neighborhoods": describe_structured_step(prepare.Neighborhoods(1), "graph"),
    "step_sax": describe_structured_step(prepare.SAX(4, 3), "series"),
    "step_fourier": describe_structured_step(prepare.Fourier(3), "series"),
    "step_wavelets": describe_structured_step(prepare.Wavelets(4), "series"),
    "step_coordinates": describe_structured_step(prepare.Coordinates(), "location"),
}
DENSE_METRICS = "euclidean mahalanobis gower manhattan chebyshev canberra cosine correlation dot"
DENSE_METRICS += " sqeuclidean seuclidean nan_euclidean braycurtis"
BOOLEAN_METRICS = "hamming mismatches jaccard dice rogerstanimoto russellrao sokalsneath yule"
INDEXES = {
    "table_index": Sample(
        create_table_index,
        lambda index: index.search(DATED_TABLE[:4], 3, match_columns="shop")["id", "distance"].to_numpy().T,
        lambda index: index.add(DATED_TABLE.with_row_index("key")[:2]),
    ),
    **{name: describe_index(VECTORS[:30], name) for name in DENSE_METRICS.split()},
    **{name: describe_index(BITS[:30], name) for name in BOOLEAN_METRICS.split()},
    "haversine": describe_index(80 * VECTORS[:30, :2], "haversine"),
    "minkowski": describe_index(VECTORS[:30], nk.Minkowski(p=3, weights=[1, 2, 3, 4]), method="kdtree"),
    "named_columns": describe_index(SCALAR_TABLE.drop("picked"), "gower"),
    "precomputed": Sample(
        lambda: nk.Index(sparse.csr_array(DISTANCES[TRAIN]), "precomputed"),
        lambda index: index.search(DISTANCES[TEST], 3),
    ),
    "levenshtein": describe_index(WORDS, "levenshtein"),
    "string_hamming": describe_index(WORDS, StringHamming()),
    "string_mismatches": describe_index(WORDS, "mismatches"),
    "dtw": describe_index(STRUCTURED_CELLS["series"], nk.DTW(window=2)),
    "spectrum": describe_index(STRUCTURED_CELLS["sequence"], nk.Spectrum(p=2)),
    "tfidf": describe_index(STRUCTURED_CELLS["text"], nk.TfIdf()),
    "khop": describe_index(STRUCTURED_CELLS["graph"], nk.KHop(hops=1)),
    "sets": describe_index(BASKETS[:30], "jaccard"),
    "sparse": describe_index(SPARSE_ROWS, "cosine"),
    "ivf": describe_index(VECTORS, "euclidean", method="ivf", recall=0.9),
    "ivf_linked": describe_index(VECTORS, "euclidean", recall=0.9)._replace(create=create_linked_index),
    "ivf_calibrated": describe_index(VECTORS[:1000], "cosine", VECTORS[-30:], method="ivf", recall=0.9),
    "lsh": describe_index(VECTORS[:1000], "euclidean", method="lsh", recall=0.9),
    "lsh_manhattan": describe_index(VECTORS[:1000], "manhattan", method="lsh", recall=0.9),
    "minhash": describe_index(BASKETS, "jaccard", method="lsh", recall=0.9),
}
SAMPLES = PREDICTORS | ESTIMATORS | STEPS | INDEXES


def run_query(name, saved_object):
    """The sample's results as JSON values."""
    return [np.asarray(part).tolist() for part in SAMPLES[name].query(saved_object)]


def write_samples(directory):
    """Write each sample that `directory` lacks, and the results of every file before and after `add`."""
    directory.mkdir(parents=True, exist_ok=True)
    results = {}
    for name, sample in SAMPLES.items():
        path = directory / f"{name}.nk"
        if not path.exists():
            sample.create().save(path)
        loaded = nk.load(path)
        results[name] = {"loaded": run_query(name, loaded)}
        if sample.add_rows:
            sample.add_rows(loaded)
            results[name]["after_add"] = run_query(name, loaded)
    (directory / "expected.json").write_text(json.dumps(results))


if __name__ == "__main__":
    write_samples(Path(sys.argv[1]))
