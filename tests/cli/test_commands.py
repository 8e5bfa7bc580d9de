"""`evaluate`, `fit`, `predict` and `neighbors`, from the command line."""

import io
import json
import os
import runpy
import subprocess
import sys
from pathlib import Path

import polars as pl
import pytest

import nearkin as nk
from nearkin.data import ingest_table


def parse_csv(text):
    return pl.read_csv(io.StringIO(text), infer_schema=False)


def test_fit_and_predict_match_python_api(run_nearkin, penguins):
    assert "Left out 11 rows" in run_nearkin("fit penguins.csv --target sex -o model.nk").err
    output_frame, input_frame = (
        parse_csv(run_nearkin("predict model.nk penguins.csv").out),
        parse_csv(Path("penguins.csv").read_text()),
    )
    assert output_frame.columns == [*input_frame.columns, "prediction", "p_female", "p_male"]
    assert output_frame.select(input_frame.columns).equals(input_frame)
    model = nk.Classifier().fit(penguins.drop("sex"), penguins["sex"])
    assert output_frame["p_male"].cast(float).to_numpy() == pytest.approx(model.predict_proba(penguins)[:, 1])
    assert (
        nk.load("model.nk").predict(nk.read("penguins.csv", like=model)).tolist()
        == output_frame["prediction"].to_list()
    )


def test_predict_in_batches_equals_predict_at_once(run_nearkin, monkeypatch):
    run_nearkin("fit penguins.csv --target body_mass_g -o model.nk")
    lines = [
        "predict model.nk penguins.csv --coverage 0.9 --far",
        "predict model.nk penguins.csv --explain --top 2",
    ]
    expected_outputs = [run_nearkin(line).out for line in lines]
    assert parse_csv(expected_outputs[0]).columns[-4:] == ["prediction", "lower", "upper", "far"]
    batches = [ingest_table(frame, is_query=True) for frame in nk.read("penguins.csv").iter_slices(150)]
    monkeypatch.setattr("nearkin.learn.explain.BATCH_ROW_COUNT", 100)
    monkeypatch.setattr("nearkin.cli.options.ReadFlags.read_batches", lambda *_, **__: iter(batches))
    for line, expected in zip(lines, expected_outputs, strict=True):
        columns = ["query", "row", "weight"] if "explain" in line else ["prediction", "lower", "far"]
        assert parse_csv(run_nearkin(line).out).select(columns).equals(parse_csv(expected).select(columns))


@pytest.mark.parametrize(("target", "heading"), [("species", "Row 0: Adelie"), ("body_mass_g", "adjusted")])
def test_predict_explain_on_terminal_prints_table_per_query(run_nearkin, monkeypatch, target, heading):
    run_nearkin(f"fit penguins.csv --target {target} -o model.nk")
    monkeypatch.setattr(sys.stdout, "isatty", lambda: True)
    printed = run_nearkin("predict model.nk penguins.csv --explain --top 2").out
    assert heading in printed
    assert printed.count("query") == 8


def test_predict_existing_output_column_requires_prefix(run_nearkin):
    run_nearkin("fit penguins.csv --target species -o model.nk")
    run_nearkin("predict model.nk penguins.csv -o once.csv")
    assert "--prefix" in run_nearkin("predict model.nk once.csv -o twice.csv", 2).err
    assert not Path("twice.csv").exists()
    assert "new_p_Gentoo" in run_nearkin("predict model.nk once.csv --prefix new_").out


def test_predict_file_without_rows_writes_header(run_nearkin):
    run_nearkin("fit penguins.csv --target species -o model.nk")
    Path("none.csv").write_text(Path("penguins.csv").read_text().partition("\n")[0] + "\n")
    assert run_nearkin("predict model.nk none.csv --coverage 0.9").out.strip().endswith("p_Gentoo,labels")


def test_id_option_identifies_neighbors_and_queries(run_nearkin):
    Path("pets.csv").write_text("name,kg,pet\n007,3.5,cat\n008,4.5,cat\n009,30.5,dog\n")
    run_nearkin("fit pets.csv --target pet --id name -k 1 -o model.nk")
    assert parse_csv(run_nearkin("predict model.nk pets.csv --explain").out)["id"].to_list() == [
        "007",
        "008",
        "009",
    ]
    neighbors = parse_csv(run_nearkin("neighbors pets.csv -k 1 --id name").out)
    assert neighbors.select("query_id", "id").rows() == [("007", "008"), ("008", "007"), ("009", "008")]


@pytest.mark.parametrize(
    ("target", "task", "scores"),
    [
        ("species", "classification", ["accuracy", "balanced_accuracy", "auc", "log_loss"]),
        ("body_mass_g", "regression", ["rmse", "mae", "r2"]),
        ("body_mass_g --target bill_depth_mm", "regression", ["rmse", "mae", "r2"]),
    ],
)
def test_evaluate_json_and_csv_report_same_scores(run_nearkin, target, task, scores):
    line = f"evaluate penguins.csv --target {target} --metric gower -k 5 --weights uniform"
    report = json.loads(run_nearkin(line + " --json").out)
    assert (report["task"], list(report["scores"]), report["settings"]["n_neighbors"]) == (task, scores, 5)
    printed = run_nearkin(line)
    assert parse_csv(printed.out)["value"].cast(float).to_list() == list(report["scores"].values())
    assert "over the folds" in printed.err


@pytest.mark.parametrize(
    ("line", "message"),
    [
        ("fit nothing.csv --target species -o m.nk", "nothing.csv"),
        ("fit penguins.csv --target kind -o m.nk", "no column 'kind'"),
        ("fit penguins.csv --target species -k 400 -o m.nk", "400"),
        ("fit penguins.csv --target species -o penguins.csv", "also an input"),
        ("predict penguins.csv penguins.csv", "not a nearkin model"),
        ("neighbors penguins.csv -k 0", "k must be"),
    ],
)
def test_command_invalid_input_prints_one_message(run_nearkin, line, message):
    errors = [text for text in run_nearkin(line, 2).err.splitlines() if not text.startswith("Note:")]
    assert len(errors) == 1
    assert message in errors[0]


def test_commands_on_small_table_load_no_numba_or_sklearn(run_nearkin):
    code = """
import sys
from nearkin import cli
for line in ("fit penguins.csv -t species -o m", "predict m penguins.csv", "evaluate penguins.csv -t sex"):
    assert cli.run_command(line.split()) == 0
assert not {"numba", "sklearn", "scipy", "pandas"} & set(sys.modules)
"""
    subprocess.run([sys.executable, "-c", code], check=True, capture_output=True)


def test_fit_leaking_column_is_reported(run_nearkin, data):
    assert (
        "'boat' may leak the target" in run_nearkin(f"fit {data}/tables/titanic3.csv -t survived -o m.nk").err
    )


def test_demo_prints_scores(capsys):
    with pl.Config():
        runpy.run_path(Path(__file__).parents[2] / "examples" / "penguins.py")
    assert "balanced_accuracy" in capsys.readouterr().out


def test_fit_output_with_table_extension_exits_2(run_nearkin):
    Path("test.csv").write_text("original")
    assert "writes a model" in run_nearkin("fit penguins.csv --target sex -o test.csv", 2).err
    assert Path("test.csv").read_text() == "original"


@pytest.mark.parametrize("line", ["sample penguins.csv -n 9", "profile penguins.csv"])
def test_command_closed_pipe_exits_141(run_nearkin, line):
    read_end, write_end = os.pipe()
    os.close(read_end)
    process = subprocess.run(
        [sys.executable, "-m", "nearkin", *line.split()], stdout=write_end, stderr=write_end
    )
    os.close(write_end)
    assert process.returncode == 141
