"""Each preparation step, against the plain library call. A step may take 20% longer, except PCA."""

from functools import cache, partial
from importlib import import_module

import numpy as np
from numpy.testing import assert_allclose

import nearkin as nk
from benchmarks.environment import NEARKIN_COMMAND, get_shared_path, make_temporary_directory, run_command
from benchmarks.harness import Case
from benchmarks.strings_data import make_dna
from benchmarks.tables_data import make_mixed_table

TARGET = 1 / 1.2


def make_frame(data):
    import polars as pl

    return pl.DataFrame(data)


@cache
def make_numbers(row_count=500_000, column_count=20):
    rng = np.random.default_rng(0)
    return make_frame(
        rng.normal(size=(row_count, column_count)) @ rng.normal(size=(column_count, column_count))
    )


def make_categories():
    return make_mixed_table(500_000).select("category1", "category2", "category3")


def load_messages():
    return nk.read(get_shared_path("text/sms.tsv"))[np.arange(20_000) % 5574, ["x1"]]


def make_dna_table():
    return make_frame({"dna": make_dna(10_000, 200)})


@cache
def make_walks():
    return make_frame({"walk": np.random.default_rng(0).normal(size=(50_000, 128)).cumsum(axis=1)})


def use_step(name, *arguments, **options):
    return lambda table: getattr(nk.prepare, name)(*arguments, **options).fit_transform(table)


def use_scikit_learn(module, name, **options):
    def transform(table):
        transformer = getattr(import_module(f"sklearn.{module}"), name)(**options)
        return transformer.fit_transform(table.to_series() if "text" in module else table)

    return transform


def use_tfidf(**options):
    return use_scikit_learn("feature_extraction.text", "TfidfVectorizer", token_pattern=r"[^\W_]+", **options)


def densify_output(peer):
    return lambda table: peer(table).astype(np.float32).toarray()


def run_lsa(table):
    from sklearn.decomposition import TruncatedSVD

    return TruncatedSVD(50, random_state=0).fit_transform(use_tfidf()(table))


def run_fourier(table):
    spectrum = np.fft.rfft(table.to_series().to_numpy(), norm="ortho")[:, :8]
    return np.delete(np.ascontiguousarray(spectrum).view(np.float64), 1, axis=1)


def run_wavelets(table):
    import pywt

    return np.hstack(pywt.wavedec(table.to_series().to_numpy(), "haar", "periodization")[:5])


def check_values(actual, reference, table, tolerance=1e-8):
    values = np.column_stack([column.to_physical().to_numpy() for column in actual])
    assert_allclose(values, reference, atol=tolerance)


def check_row_norms(actual, reference, table, tolerance=1e-5):
    """For results whose columns come in another order, or along other axes."""
    assert actual.shape == reference.shape
    norms, reference_norms = (
        np.linalg.norm(np.asarray(rows, np.float64), axis=1) for rows in (actual, reference)
    )
    assert np.abs(norms - reference_norms).mean() <= tolerance * reference_norms.mean()


def check_total_norm(actual, reference, table):
    """Randomized decompositions differ in their last components, but retain as much variance."""
    assert actual.shape == reference.shape
    assert_allclose(np.linalg.norm(actual.to_numpy()), np.linalg.norm(reference), rtol=0.005)


def check_sample(actual, reference, table):
    assert actual.shape == reference.shape and actual.n_unique() == actual.height


def write_large_file():
    """Write about 2 GB of CSV."""
    path = make_temporary_directory() / "large.csv"
    header, _, rows = make_mixed_table(200_000).write_csv().encode().partition(b"\n")
    with path.open("wb") as file:
        file.writelines([header + b"\n", *[rows] * -(-2 * 10**9 // len(rows))])
    return path


def check_sampled_file(actual, reference, path):
    assert actual.count("\n") == 10_001
    return f"{path.stat().st_size / 1e9:.2f} GB"


def make_case(name, make_data, step, peer, check=check_values, library="scikit-learn", target=TARGET):
    return Case(name, make_data, step, {library: peer}, check, target, rounds=2)


use_preprocessor = partial(use_scikit_learn, "preprocessing")
use_discretizer = partial(use_preprocessor, "KBinsDiscretizer", n_bins=10, encode="ordinal", subsample=None)
count_trigrams = use_scikit_learn(
    "feature_extraction.text", "CountVectorizer", analyzer="char", ngram_range=(3, 3)
)
check_approximate_norms = partial(check_row_norms, tolerance=0.02)
CASES = [
    make_case(
        "0-1 scale, 500K x 20", make_numbers, use_step("Scale", "minmax"), use_preprocessor("MinMaxScaler")
    ),
    make_case(
        "z-score, 500K x 20", make_numbers, use_step("Scale", "zscore"), use_preprocessor("StandardScaler")
    ),
    make_case(
        "robust scale, 500K x 20", make_numbers, use_step("Scale", "robust"), use_preprocessor("RobustScaler")
    ),
    make_case(
        "rank, 100K x 20",
        partial(make_numbers, 100_000),
        use_step("Scale", "rank"),
        use_preprocessor("QuantileTransformer", subsample=None),
        partial(check_values, tolerance=2e-3),
    ),
    make_case(
        "equal width, 500K x 20", make_numbers, use_step("Bins", 10), use_discretizer(strategy="uniform")
    ),
    make_case(
        "equal depth, 500K x 20",
        make_numbers,
        use_step("Bins", 10, "depth"),
        use_discretizer(quantile_method="linear"),
    ),
    make_case(
        "one-hot, 500K x 3",
        make_categories,
        use_step("OneHot"),
        use_preprocessor("OneHotEncoder", sparse_output=False, dtype=np.int8),
        check_row_norms,
    ),
    make_case(
        "TF-IDF, 20K messages",
        load_messages,
        use_step("Terms", on="x1"),
        densify_output(use_tfidf(max_features=1000)),
        check_approximate_norms,
    ),
    make_case("LSA, 20K messages", load_messages, use_step("LSA", 50, on="x1"), run_lsa, check_total_norm),
    make_case(
        "3-spectra, 10K x 200 bases",
        make_dna_table,
        use_step("Spectra"),
        densify_output(count_trigrams),
        check_row_norms,
    ),
    make_case("Fourier, 50K x 128", make_walks, use_step("Fourier"), run_fourier, library="NumPy"),
    make_case("wavelets, 50K x 128", make_walks, use_step("Wavelets"), run_wavelets, library="PyWavelets"),
    make_case(
        "PCA, 500K x 20",
        make_numbers,
        use_step("PCA", 5, None),
        use_scikit_learn("decomposition", "PCA", n_components=5),
        target=1,
    ),
    make_case(
        "PCA, 20K x 500",
        partial(make_numbers, 20_000, 500),
        use_step("PCA", 0.9, None),
        use_scikit_learn("decomposition", "PCA", n_components=0.9),
        partial(check_values, tolerance=1e-5),
        target=1,
    ),
    make_case(
        "SVD, 500K x 20",
        make_numbers,
        use_step("SVD", 10),
        use_scikit_learn("decomposition", "TruncatedSVD", n_components=10),
        check_approximate_norms,
    ),
    make_case(
        "uniform sample, 100K of 500K",
        make_numbers,
        lambda table: nk.prepare.sample(table, 100_000),
        lambda table: table.sample(100_000),
        check_sample,
        "Polars",
    ),
    Case(
        "reservoir sample of a 2 GB file",
        write_large_file,
        lambda path: run_command(*NEARKIN_COMMAND, "sample", path, "-n", 10_000),
        {},
        check_sampled_file,
        memory_limit=500,
        rounds=0,
    ),
]
