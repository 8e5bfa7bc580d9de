import sys
import time
from pathlib import Path

import pytest

from benchmarks import harness, report
from benchmarks.__main__ import find_cases, find_page_cases
from benchmarks.environment import UnavailableError, run_command
from benchmarks.harness import Case, Result, Timing, WithSetup, measure_case
from benchmarks.legacy import client
from benchmarks.page import Page


@pytest.fixture(autouse=True)
def no_cooldown(monkeypatch):
    monkeypatch.setattr(harness, "COOLDOWN_SECONDS", 0)


def check_equal(actual, reference, *data):
    assert actual == reference, f"{actual} is not {reference}"


def make_addition_case(**changes):
    fields = {
        "name": "add",
        "make_data": lambda: (1, 2),
        "nearkin": int.__add__,
        "peers": {},
        "check": check_equal,
    }
    return Case(**fields | changes)


def test_measure_case_alternates_contenders_and_sets_up_once():
    calls = []

    def set_up(a, b):
        calls.append("setup")
        return lambda: calls.append("peer")

    case = make_addition_case(
        nearkin=lambda a, b: calls.append("nearkin"), peers={"peer": WithSetup(set_up)}, rounds=2
    )
    assert not measure_case(case).is_incorrect
    assert calls == ["nearkin", "setup", "peer", "nearkin", "peer", "nearkin", "peer"]


def test_report_incorrect_result_misses_any_target():
    result = measure_case(make_addition_case(peers={"peer": int.__mul__}, target=1e-9, rounds=1))
    assert "MISSED" in report.format_row("add", result)
    assert "peer: WRONG ANSWER 3 is not 2" in report.format_row("add", result)


def test_measure_case_missing_peer_or_data_is_skipped_by_name():
    def make_unavailable_data():
        raise UnavailableError("no GPU")

    result = measure_case(
        make_addition_case(peers={"absent": lambda a, b: __import__("no_such_peer")}, rounds=1)
    )
    assert result.notes == ["absent skipped: No module named 'no_such_peer'"]
    result = measure_case(make_addition_case(make_data=make_unavailable_data))
    assert "skipped: no GPU" in report.format_row("add", result)


def test_report_several_peers_gives_ratio_to_fastest():
    timings = {"nearkin": Timing(0.5, 10, True), "slow": Timing(9, 1), "fast": Timing(2, 30, True)}
    assert report.format_row("add", Result(make_addition_case(target=3, memory_limit=5), timings)) == (
        "| add | 500 ms | fast 2 s | **4x** | 3x met | 10 MB (30 MB), limit 5 MB MISSED "
        "| slow 9 s (one run) |"
    )


def test_measure_case_child_process_counts_toward_memory():
    script = "import time; buffer = b'x' * 100_000_000; time.sleep(0.3)"
    case = make_addition_case(
        nearkin=lambda a, b: run_command(sys.executable, "-c", script), check=lambda *_: None, rounds=0
    )
    assert measure_case(case).timings["nearkin"].megabytes > 90


def test_measure_case_subtracts_excluded_seconds(monkeypatch):
    monkeypatch.setattr(time, "perf_counter", iter([10, 17]).__next__)
    case = make_addition_case(nearkin=lambda a, b: harness.excluded_seconds.append(5), rounds=0)
    assert measure_case(case).timings["nearkin"].seconds == 2


def test_call_in_worker_returns_results_and_raises_errors(monkeypatch):
    monkeypatch.setattr(client, "LEGACY_PYTHON", Path(sys.executable))
    assert client.call_in_worker(print, "noise on standard output") is None
    assert client.call_in_worker(divmod, 7, 2) == (3, 1)
    with pytest.raises(ImportError, match="no_such_peer"):
        client.call_in_worker(__import__, "no_such_peer")


def test_page_run_rewrites_figures_and_erases_those_of_failed_cases(tmp_path):
    path = tmp_path / "performance.md"
    header = "| Work | nearkin | Fastest peer | Ratio | Answers |\n|---|---|---|---|---|\n"
    other_table = "\n| Tables | Error |\n|---|---|\n| add | 0.9 |\n"
    path.write_text(
        f"**Machine:** old.\n\n{header}| add | 1 s | a 1 s | 1 | |\n| wrong | 1 s | | | |\n{other_table}"
    )
    timings = {"nearkin": Timing(0.5, 10, True), "slow": Timing(9, 1), "fast": Timing(2, 30, True)}
    page = Page.read(path)
    page.start_run("new")
    page.record_result(Result(make_addition_case(), timings, ["slow: F1 0.8", "fast: F1 0.9"]))
    page.record_result(Result(make_addition_case(name="wrong"), timings, is_incorrect=True))
    rows = "| add | 500 ms | fast 2 s | 4.0 | F1 0.9 |\n| wrong |  |  |  |  |\n"
    assert path.read_text() == f"**Machine:** new.\n\n{header}{rows}{other_table}"


def test_performance_page_has_a_case_and_a_ratio_for_each_row():
    page = Page.read()
    assert len(find_page_cases(page)) == len(page.line_indices) > 0
    assert [name for name in page.line_indices if not page.get_cells(name)[3]] == []


def test_find_cases_matches_all_words_of_filter():
    assert set(find_cases(["startup HELP"])) == {"startup: nearkin --help"} < set(find_cases([]))
