"""Accuracy and CPU time with default settings, beside the specialists for text and series.

    python -m benchmarks.specialists [text | reviews | series | growth]...

The score is accuracy, or R² for a number. Times are CPU time. nearkin is timed on a second fit, once its
kernels are loaded.

The series are the UCR and UEA sets inside the aeon package. The reviews are inside the source archive of
vaderSentiment: run `pip download --no-deps --no-binary vaderSentiment vaderSentiment==3.3.2` in
`~/.cache/nearkin-benchmarks`.
"""

import sys
import tarfile
import time
from collections.abc import Callable, Iterator
from importlib.resources import files
from typing import NamedTuple

import numpy as np
from sklearn.feature_extraction.text import TfidfVectorizer
from sklearn.linear_model import LogisticRegression, Ridge, RidgeClassifierCV
from sklearn.model_selection import train_test_split
from sklearn.pipeline import make_pipeline, make_union
from sklearn.preprocessing import FunctionTransformer, StandardScaler
from sklearn.svm import LinearSVC

import nearkin as nk
from benchmarks.embeddings import CACHE_PATH
from benchmarks.environment import UnavailableError, get_shared_path

REVIEW_ARCHIVE = CACHE_PATH.parent / "vaderSentiment-3.3.2.tar.gz"
REVIEW_NAMES = ("movieReviewSnippets", "amazonReviewSnippets")
SERIES_NAMES = (
    "ArrowHead",
    "BasicMotions",
    "Covid3Month_disc",
    "GunPoint",
    "ItalyPowerDemand",
    "JapaneseVowels",
    "PickupGestureWiimoteZ",
    "UnitTest",
)
SINGLE_QUERY_COUNT = 100


class Problem(NamedTuple):
    name: str
    X_train: list
    X_test: list
    y_train: np.ndarray
    y_test: np.ndarray
    peer_name: str
    make_peer: Callable[[int], object]  # takes a seed
    peer_seed_count: int = 1  # The scores of a random peer are averaged.


class Result(NamedTuple):
    score: float
    fit_seconds: float
    predict_seconds: float
    single_query_milliseconds: float


def make_svm(seed):
    words = TfidfVectorizer(ngram_range=(1, 2), sublinear_tf=True)
    characters = TfidfVectorizer(analyzer="char_wb", ngram_range=(3, 4), sublinear_tf=True)
    return make_pipeline(make_union(words, characters), LinearSVC(C=0.5, random_state=seed))


def make_word_model(model):
    return make_pipeline(TfidfVectorizer(ngram_range=(1, 2), sublinear_tf=True), model)


def make_minirocket(length, seed):
    """MiniRocket takes series of one length, so shorter ones are padded with zeros."""
    from aeon.transformations.collection.convolution_based import MiniRocket

    def pad_series(X):
        return np.stack(
            [np.pad(steps, ((0, length - len(steps)), (0, 0))).T for steps in X], dtype=np.float32
        )

    ridge = RidgeClassifierCV(alphas=np.logspace(-3, 3, 10))
    transform = MiniRocket(random_state=seed)
    return make_pipeline(FunctionTransformer(pad_series), transform, StandardScaler(with_mean=False), ridge)


def split_problem(name, X, y, peer_name, make_peer) -> Problem:
    return Problem(name, *train_test_split(X, y, test_size=0.3, random_state=0), peer_name, make_peer)


def iter_text_problems() -> Iterator[Problem]:
    train, test = (nk.read(get_shared_path(f"text/banking77_{part}.csv.gz")) for part in ("train", "test"))
    texts, labels = (
        [part["text"].to_list() for part in (train, test)],
        [part["category"].to_numpy() for part in (train, test)],
    )
    yield Problem("Banking77", *texts, *labels, "linear SVM", make_svm)
    sms = nk.read(get_shared_path("text/sms.tsv"))
    yield split_problem("SMS", sms[:, 1].to_list(), sms[:, 0].to_numpy(), "linear SVM", make_svm)


def iter_review_problems() -> Iterator[Problem]:
    if not REVIEW_ARCHIVE.exists():
        raise UnavailableError(f"{REVIEW_ARCHIVE} is missing")
    with tarfile.open(REVIEW_ARCHIVE) as outer:
        member = outer.extractfile("vaderSentiment-3.3.2/additional_resources/hutto_ICWSM_2014.tar.gz")
        with tarfile.open(fileobj=member) as inner:
            contents = [
                inner.extractfile(f"hutto_ICWSM_2014/{name}_GroundTruth.txt").read() for name in REVIEW_NAMES
            ]
    for name, content in zip(REVIEW_NAMES, contents, strict=True):
        records = [line.decode("latin-1").split("\t", 2) for line in content.splitlines()]
        texts, ratings = [record[2] for record in records], np.array([float(record[1]) for record in records])
        yield split_problem(
            name, texts, ratings > 0, "logistic", lambda _: make_word_model(LogisticRegression(alpha=0.1))
        )
        yield split_problem(f"{name}, R²", texts, ratings, "ridge", lambda _: make_word_model(Ridge()))


def build_series_problem(name, X_train, X_test, y_train, y_test, seed_count) -> Problem:
    length = max(map(len, X_train + X_test))
    return Problem(
        name,
        X_train,
        X_test,
        y_train,
        y_test,
        "MiniRocket",
        lambda seed: make_minirocket(length, seed),
        seed_count,
    )


def iter_series_problems() -> Iterator[Problem]:
    from aeon.datasets import load_from_ts_file

    for name in SERIES_NAMES:
        directory = files("aeon") / "datasets" / "data" / name
        parts = [load_from_ts_file(str(directory / f"{name}_{part}.ts")) for part in ("TRAIN", "TEST")]
        series = ([channels.T for channels in X] for X, _ in parts)
        yield build_series_problem(name, *series, *(y for _, y in parts), seed_count=3)


def iter_growth_problems() -> Iterator[Problem]:
    """Random walks, of which one class has a faint oscillation."""
    rng, y = np.random.default_rng(0), np.arange(250) % 2
    for length in (1000, 10_000):
        waves = np.sin(0.7 * np.arange(length) + rng.uniform(0, 7, (len(y), 1))) * 10 / np.sqrt(length)
        X = list((rng.normal(size=waves.shape).cumsum(axis=1) + y[:, None] * waves)[:, :, None])
        yield build_series_problem(
            f"200 series of {length:,} steps", X[:200], X[200:], y[:200], y[200:], seed_count=1
        )


def make_nearkin(problem: Problem):
    return nk.Regressor() if problem.y_train.dtype.kind == "f" else nk.Classifier()


def measure_model(model, problem: Problem) -> Result:
    start = time.process_time()
    model.fit(problem.X_train, problem.y_train)
    fitted = time.process_time()
    score = model.score(problem.X_test, problem.y_test)
    predicted, queries = time.process_time(), problem.X_test[:SINGLE_QUERY_COUNT]
    latencies = []
    for query in queries:
        query_start = time.process_time()
        model.predict([query])
        latencies.append(time.process_time() - query_start)
    return Result(score, fitted - start, predicted - fitted, 1000 * np.median(latencies))


def measure_problem(problem: Problem) -> tuple[Result, Result]:
    """Return nearkin's result and the peer's. Each is timed on its last fit."""
    actual = [measure_model(make_nearkin(problem), problem) for _ in range(2)][-1]
    results = [measure_model(problem.make_peer(seed), problem) for seed in range(problem.peer_seed_count)]
    return actual, results[-1]._replace(score=np.mean([result.score for result in results]))


SUITES = {
    "text": iter_text_problems,
    "reviews": iter_review_problems,
    "series": iter_series_problems,
    "growth": iter_growth_problems,
}


def main(suite_names: list[str]) -> None:
    titles = ("score", "fit s", "predict s", "one query ms")
    print(f"{'nearkin, then the peer':40}", *(f"{title:>15}" for title in titles))
    for suite_name in suite_names or SUITES:
        scores = []
        try:
            for problem in SUITES[suite_name]():
                actual, reference = measure_problem(problem)
                cells = (
                    f"{first:7.3f} {second:7.3f}" for first, second in zip(actual, reference, strict=True)
                )
                print(f"{problem.name:29} {problem.peer_name:10}", *cells, flush=True)
                scores.append((actual.score, reference.score))
        except (UnavailableError, ImportError) as error:
            print(f"{suite_name} skipped: {error}")
            continue
        print(f"{f'Mean of {suite_name}':40}", *map("{:7.3f}".format, np.mean(scores, axis=0)))


if __name__ == "__main__":
    main(sys.argv[1:])
