"""`nearkin add` and `nearkin remove`."""

import os
import signal
import subprocess
import sys
from datetime import date

import numpy as np
import polars as pl
import pytest

import nearkin as nk
from nearkin.cli import run_command

KILL_COUNT = 200


def make_rows(start, stop, offset=0):
    numbers = np.arange(start, stop)
    return pl.DataFrame(
        {"sku": [f"{n:03}" for n in numbers], "x": numbers * 1.5, "label": numbers % 2 + offset}
    )


@pytest.fixture
def model_path(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    make_rows(0, 40).write_csv("train.csv")
    options = ["--id", "sku", "-k", "1", "--metric", "euclidean", "--metadata", "owner=risk"]
    assert run_command(["fit", "train.csv", "-t", "label", "-o", "model.nk", *options]) == 0
    return tmp_path / "model.nk"


def get_stored_ids(path):
    return nk.load(path).model_.training_set.get_ids().to_list()


def test_add_with_replace_updates_rows_and_keeps_metadata_and_permissions(model_path, capsys):
    make_rows(38, 43, offset=1).write_csv("today.csv")
    model_path.chmod(0o640)
    original = model_path.read_bytes()
    assert run_command(["add", "model.nk", "today.csv"]) == 2
    assert "already has the ids '038' and '039'" in capsys.readouterr().err
    assert model_path.read_bytes() == original
    for replaced_count in (2, 5):
        assert run_command(["add", "model.nk", "today.csv", "--replace"]) == 0
        assert f"Added 5 rows, in place of {replaced_count}. model.nk now has 43." in capsys.readouterr().err
    model = nk.load(model_path)
    assert model.predict(make_rows(37, 43)).tolist() == [1, 1, 2, 1, 2, 1]
    assert model.metadata_["owner"] == "risk"
    assert os.name == "nt" or model_path.stat().st_mode & 0o777 == 0o640


def test_add_with_weights_groups_and_kept_columns_matches_python(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    rows = make_rows(0, 60).with_columns(
        weight=1 + pl.col("x") % 2, site=pl.col("x") // 9, seen=date(2024, 1, 13), fee=pl.col("x") / 4
    )
    rows[40:].write_csv("today.csv", separator=";", decimal_comma=True, date_format="%d/%m/%Y")
    ignored = dict.fromkeys(["weight", "site", "seen", "fee"], "ignore")
    model = nk.Regressor(id="sku", columns=ignored, keep_columns=["seen", "fee"])
    model.fit(rows[:40].drop("label"), rows["label"][:40], rows["weight"][:40], rows["site"][:40])
    model.save("model.nk")
    assert run_command(["add", "model.nk", "today.csv", "--row-weight", "weight", "--group", "site"]) == 0
    model.add(rows[40:].drop("label"), rows["label"][40:], rows["weight"][40:], rows["site"][40:])
    updated = nk.load("model.nk")
    assert updated.explain(rows).equals(model.explain(rows))
    assert (updated.model_.training_set.group_hashes == model.model_.training_set.group_hashes).all()


@pytest.mark.parametrize(
    ("name", "content"),
    [
        ("ids.txt", "007\n012\n\n"),
        ("ids.csv", "sku\n007\n012\n"),
        ("ids.csv", "reason,SKU\nasked,007\nasked,012\n"),
        ("ids.parquet", {"reason": ["a", "b"], "sku": ["007", "012"]}),
    ],
)
def test_remove_with_arguments_and_file_removes_those_ids(model_path, name, content):
    if isinstance(content, str):
        model_path.with_name(name).write_text(content)
    else:
        pl.DataFrame(content).write_parquet(name)
    assert run_command(["remove", "model.nk", "001", "--from", name, "--refit"]) == 0
    assert set(make_rows(0, 40)["sku"]) - set(get_stored_ids(model_path)) == {"001", "007", "012"}
    assert nk.load(model_path).metadata_["owner"] == "risk"


def test_remove_with_list_of_words_takes_none_for_a_heading(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    names = ["name", "17", "18", "19", "Total", "kept"]
    nk.Regressor(1, id="user").fit({"user": names, "x": np.arange(6.0)}, np.arange(6.0)).save("model.nk")
    (tmp_path / "ids.csv").write_text("\n".join(names[:-1]))
    assert run_command(["remove", "model.nk", "--from", "ids.csv"]) == 0
    assert get_stored_ids("model.nk") == ["kept"]


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ("remove model.nk", "Give the ids"),
        ("remove model.nk 7", "No stored row has the id '7'"),
        ("remove model.nk --from queries.csv", "must have a column 'sku'"),
        ("remove train.csv 007", "is not a file that"),
        ("remove index.nk 0", "of type Index"),
        ("add model.nk queries.csv", "lacks the target 'label'"),
    ],
)
def test_update_with_invalid_arguments_changes_nothing(model_path, arguments, message, capsys):
    pl.DataFrame({"x": [1.0], "z": [2.0]}).write_csv("queries.csv")
    nk.Index([[1.0]]).save("index.nk")
    original = model_path.read_bytes()
    assert run_command(arguments.split()) == 2
    assert message in capsys.readouterr().err
    assert model_path.read_bytes() == original


def test_updates_in_concurrent_processes_are_all_kept(model_path):
    """Each process starts its updates only once all are ready, so that they overlap."""
    script = (
        "import sys, nearkin.cli.updates; from nearkin.cli import run_command; print(flush=True); "
        "sys.exit(max(run_command(line.split()) for line in sys.stdin.readlines()))"
    )
    for number in range(40, 50):
        make_rows(number, number + 1).write_csv(f"{number}.csv")
    model_path.with_name("link.nk").symlink_to(model_path)
    jobs = [
        [f"add model.nk {number}.csv" for number in range(40, 50)],
        [f"remove link.nk {number:03}" for number in range(10)],
        [f"remove model.nk {number:03}" for number in range(10, 20)],
    ]
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "text": True}
    processes = [subprocess.Popen([sys.executable, "-c", script], **pipes) for _ in jobs]
    for process in processes:
        process.stdout.readline()
    for process, commands in zip(processes, jobs, strict=True):
        process.stdin.write("\n".join(commands))
        process.stdin.close()
    assert [process.wait() for process in processes] == [0, 0, 0]
    for process in processes:
        process.stdout.close()
    assert get_stored_ids(model_path) == make_rows(20, 50)["sku"].to_list()


@pytest.mark.skipif(not hasattr(signal, "SIGKILL"), reason="needs fork and SIGKILL")
def test_update_killed_at_random_moments_leaves_the_old_or_the_new_file(tmp_path):
    rng, path = np.random.default_rng(0), tmp_path / "model.nk"
    nk.Regressor(1, metric="euclidean").fit(rng.random((3000, 20)), rng.random(3000)).save(path)
    script = os.path.join(os.path.dirname(__file__), "kill_updates.py")
    result = subprocess.run([sys.executable, script, path, str(KILL_COUNT)], capture_output=True, text=True)
    assert result.returncode == 0, result.stderr[-2000:]
    outcomes = result.stdout.split()
    assert len(outcomes) == KILL_COUNT
    assert set(outcomes) == {"old", "old-with-partial-copy", "new"}
    assert outcomes.count("old-with-partial-copy") >= KILL_COUNT // 4
    assert sorted(os.listdir(tmp_path)) == [".model.nk.lock", "model.nk"]
    assert nk.load(path).metadata_["row_count"] == 2999


def test_updates_of_table_index_change_its_rows_and_keep_metadata(run_nearkin):
    make_rows(0, 40).write_csv("train.csv")
    make_rows(38, 43, offset=1).write_csv("today.csv")
    run_nearkin("index train.csv --id sku -o index.nk --metadata owner=risk")
    assert "already has the ids '038' and '039'" in run_nearkin("add index.nk today.csv", 2).err
    assert "takes no --target" in run_nearkin("add index.nk today.csv -t label", 2).err
    assert "in place of 2. index.nk now has 43." in run_nearkin("add index.nk today.csv --replace").err
    assert "Removed 2 rows" in run_nearkin("remove index.nk 007 042").err
    index = nk.load("index.nk")
    assert set(make_rows(0, 43)["sku"]) - set(index.search(make_rows(0, 1), k=50)["id"]) == {"007", "042"}
    assert index.metadata_["owner"] == "risk"


def test_add_to_model_of_several_outputs_finds_its_targets(run_nearkin):
    rows = make_rows(0, 30).with_columns(size=pl.Series(["S", "M", "L"] * 10))
    outputs = ["label", "size"]
    model = nk.Classifier(1, id="sku", metric="euclidean").fit(rows[:20].drop(outputs), rows[:20][outputs])
    model.save("model.nk")
    rows[20:].write_csv("today.csv")
    run_nearkin("add model.nk today.csv")
    assert nk.load("model.nk").predict(rows).tolist() == rows[outputs].to_numpy().tolist()


def test_add_with_file_of_only_a_header_adds_nothing(model_path, run_nearkin):
    make_rows(0, 1)[:0].write_csv("today.csv")
    assert "Added 0 rows" in run_nearkin("add model.nk today.csv --replace").err
