"""`nk.load`, and pickling."""

import pickle
import subprocess
import sys

import polars as pl
import pytest

import nearkin as nk


@pytest.mark.parametrize(
    "settings", [{}, {"metric": "gower"}, {"n_neighbors": 3, "metric": "cosine", "scale": "rank"}]
)
def test_model_after_load_or_unpickle_predicts_identically(houses, settings, tmp_path):
    (X, y), (queries, _) = houses(120), houses(10, 1)
    model = nk.Regressor(columns={"secret": "ignore"}, **settings).fit(
        X.with_columns(secret=pl.lit("hush")), y
    )
    model.save(tmp_path / "houses.nk")
    assert b"hush" not in (tmp_path / "houses.nk").read_bytes()
    for restored in (nk.load(tmp_path / "houses.nk"), pickle.loads(pickle.dumps(model))):
        assert restored.get_params() == model.get_params()
        assert restored.predict_table(queries, 0.8, far=True).equals(
            model.predict_table(queries, 0.8, far=True)
        )
        assert restored.explain(queries).equals(model.explain(queries))


def test_load_of_index_imports_neither_sklearn_nor_polars(tmp_path):
    nk.Index([[0], [1]]).save(tmp_path / "index.nk")
    code = "import sys, nearkin as nk; assert len(nk.load(sys.argv[1])) == 2; "
    code += "assert not {'sklearn', 'polars'} & set(sys.modules)"
    subprocess.run([sys.executable, "-c", code, tmp_path / "index.nk"], check=True)


SINGLE_QUERIES_SCRIPT = """
import sys
import nearkin as nk
model, row = nk.load(sys.argv[1]), {"area": 90.0, "age": 12.0, "town": "Elm", "noise": 3.0}
print("nearkin.kernels.compiler" in sys.modules)
from nearkin.kernels.compiler import Kernel
Kernel._load_entry_point = None  # Loading any further kernel raises.
print(len({model.predict(row)[0] for _ in range(1000)}))
"""


@pytest.mark.parametrize(("row_count", "uses_kernels"), [(200, False), (8000, True)])
def test_load_of_model_leaves_no_kernel_for_later_queries_to_load(houses, tmp_path, row_count, uses_kernels):
    nk.Regressor().fit(*houses(row_count)).save(tmp_path / "model.nk")
    command = [sys.executable, "-c", SINGLE_QUERIES_SCRIPT, tmp_path / "model.nk"]
    process = subprocess.run(command, capture_output=True, text=True)
    assert process.stdout.split() == [str(uses_kernels), "1"], process.stderr
