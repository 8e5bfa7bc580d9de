"""Decision thresholds on a rare class, and the coverage of 90% intervals on later rows.

    python -m benchmarks.decisions [--directory DIRECTORY]

The directory holds `tables/AmesHousing.tsv`, and in `benchmark/` Parquet files whose target is `y`.
"""

import argparse
import logging
from pathlib import Path

import numpy as np
import polars as pl
from sklearn.metrics import precision_recall_curve

import nearkin as nk

DEFAULT_DIRECTORY = Path(__file__).parents[2] / "shared" / "data"
POSITIVE_FRACTION, SPLIT_COUNT, MAX_DATED_ROWS = 0.045, 3, 5000


def measure_thresholds(table: pl.DataFrame, seed: int) -> tuple[float, float]:
    """Return how far "f1" is below the best F1 on the test rows, and the recall of "recall:0.9"."""
    common, rare = sorted(table.partition_by("y"), key=len, reverse=True)
    rare_count = min(len(rare), int(len(common) * POSITIVE_FRACTION / (1 - POSITIVE_FRACTION)))
    rows = pl.concat([common, rare.sample(rare_count, seed=seed)]).sample(fraction=1, shuffle=True, seed=seed)
    train, test = rows[: len(rows) // 2], rows[len(rows) // 2 :]
    f1_model, recall_model = (
        nk.Classifier(decision_threshold=criterion).fit(train.drop("y"), train["y"])
        for criterion in ("f1", "recall:0.9")
    )
    label = rare["y"][0]
    precisions, recalls, _ = precision_recall_curve(
        test["y"] == label, f1_model.predict_table(test)[f"p_{label}"]
    )
    best_f1 = np.max(2 * precisions * recalls / np.maximum(precisions + recalls, 1e-12))
    f1_gap = best_f1 - nk.evaluate(f1_model, test=test).scores["f1"]
    return f1_gap, nk.evaluate(recall_model, test=test).scores["recall"]


def print_later_coverage(name: str, table: pl.DataFrame, time_column: str) -> None:
    """Score the last tenth or so of the rows, without and with `time_column`."""
    is_later = table[time_column] >= table[time_column].quantile(0.9)
    train, test = table.filter(~is_later), table.filter(is_later)
    for column in (None, time_column):
        model = nk.Regressor(time_column=column).fit(train.drop("y"), train["y"])
        coverage = nk.evaluate(model, test=test, coverage=0.9).coverage
        assert coverage
        print(f"{name}, time_column={column}: {coverage['achieved']:.1%}, width {coverage['mean_width']:.4g}")


def run_benchmark() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--directory", type=Path, default=DEFAULT_DIRECTORY)
    directory = parser.parse_args().directory
    logging.getLogger("nearkin").setLevel(logging.ERROR)

    def read_table(name: str) -> pl.DataFrame:
        return pl.read_parquet(directory / "benchmark" / f"{name}.parquet")

    for name in ("amazon_access", "taxi_cancel"):
        gaps, recalls = np.transpose(
            [measure_thresholds(read_table(name), seed) for seed in range(SPLIT_COUNT)]
        )
        print(f"{name}: F1 below the best by {gaps.round(3)}, recall {recalls.round(3)}", flush=True)
    ames = nk.read(directory / "tables" / "AmesHousing.tsv").rename({"SalePrice": "y"})
    print_later_coverage("ames", ames, "Yr Sold")
    for name, time_column in (("kings_county", "date"), ("hotel_rates", "arrival_date_num")):
        print_later_coverage(name, read_table(name)[:MAX_DATED_ROWS], time_column)


if __name__ == "__main__":
    run_benchmark()
