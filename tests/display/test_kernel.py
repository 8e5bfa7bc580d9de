"""Displays, progress and interrupts in a real Jupyter kernel.

A slow call is one that waits for the test's reaction to its progress bar, so no test depends on timing.
"""

import os
import sys

import pytest
from jupyter_client.kernelspec import KernelSpec
from jupyter_client.manager import KernelManager

HANG_TIMEOUT_SECONDS = 300
SETUP = """
import os, time
from concurrent.futures import ThreadPoolExecutor

import joblib, numpy as np
import nearkin as nk
from nearkin.display import progress_bars
from nearkin.progress import track_progress
from nearkin.search.core import compilation

compilation.MAX_CUMULATIVE_TERMS = float("inf")
progress_bars.REFRESH_SECONDS = 0.01
points = np.random.default_rng(0).normal(size=(40, 2))
table = {"x": points[:, 0], "y": points[:, 1], "side": np.where(points[:, 0] > 0, "right", "left")}
model = nk.Classifier(3, metric="euclidean").fit(points, table["side"])

def wait_for_release():
    while not os.path.exists("release"):
        time.sleep(0.01)

def measure_after_release(first, second):
    wait_for_release()
    return float(np.abs(first - second).sum())

def predict_slowly():
    return nk.Classifier(1, metric=measure_after_release).fit(points, table["side"]).predict(points[:2])
"""


class Kernel:
    def __init__(self, manager, client, directory):
        self.manager, self.client, self.release_path = manager, client, directory / "release"

    def run_cell(self, code, on_progress=None, delay="float('inf')"):
        """Return the cell's outputs as a front end holds them at its end, and each progress update."""
        outputs, bars = {}, []
        self.release_path.unlink(missing_ok=True)

        def receive_message(message):
            content = message["content"]
            if message["msg_type"] in ("status", "execute_input"):
                return
            display_id = content.get("transient", {}).get("display_id")
            assert (display_id in outputs) == (message["msg_type"] == "update_display_data")
            outputs[display_id or len(outputs)] = content.get("data", content)
            if display_id and (html := content["data"]["text/html"]):
                bars.append(html)
                if on_progress and len(bars) == 1:
                    on_progress()

        prefix = "" if code is SETUP else f"progress_bars.DISPLAY_DELAY_SECONDS = {delay}\n"
        self.client.execute_interactive(
            prefix + code, output_hook=receive_message, timeout=HANG_TIMEOUT_SECONDS, stop_on_error=False
        )
        return list(outputs.values()), bars

    def run_slow_cell(self, code, on_progress=None):
        return self.run_cell(code, on_progress or self.release_path.touch, delay=0)


@pytest.fixture(scope="module")
def kernel(tmp_path_factory):
    directory = tmp_path_factory.mktemp("kernel")
    manager = KernelManager(ip="127.0.0.1", connection_file=str(directory / "kernel.json"))
    manager._kernel_spec = KernelSpec(  # An installed specification might name another interpreter.
        argv=[sys.executable, "-m", "ipykernel_launcher", "-f", "{connection_file}"]
    )
    environment = {
        name: value for name, value in os.environ.items() if name not in ("MPLBACKEND", "NEARKIN_NO_PROGRESS")
    }
    manager.start_kernel(cwd=directory, env=environment | {"IPYTHONDIR": str(directory)})
    client = manager.client()
    try:
        client.start_channels()
        client.wait_for_ready(HANG_TIMEOUT_SECONDS)
        result = Kernel(manager, client, directory)
        assert result.run_cell(SETUP) == ([], [])
        yield result
    finally:
        client.stop_channels()
        manager.shutdown_kernel(now=True)


ERASED = {"text/html": ""}


@pytest.mark.parametrize(
    ("code", "expected_html", "expected_text"),
    [
        ("nk.evaluate(table, 'side', n_neighbors=3, metric='euclidean')", "<table", "Confusion matrix"),
        ("nk.profile(table)", "<table", "40 rows and 3 columns"),
        ("nk.Imputer().fit(table).schema_", "<table", "Schema:"),
        ("model.explain(points[:1])", "<table", "Row 0: right"),
        ("model.detect_drift(points)", "<table", "No drift was detected."),
        ("model", "The 3 nearest rows vote", "Classifier("),
        ("nk.report(table, 'side', n_neighbors=3, metric='euclidean')", "<iframe", "Report on 'side'"),
    ],
)
def test_short_cell_with_a_result_has_one_output_in_html_and_text(kernel, code, expected_html, expected_text):
    (output,), bars = kernel.run_cell(code)
    assert expected_html in output["text/html"] and expected_text in output["text/plain"] and not bars


def test_cell_with_a_figure_shows_it_once(kernel):
    outputs, _ = kernel.run_cell("nk.plot.unit_ball('manhattan')")
    assert sum("image/png" in output for output in outputs) == 1


@pytest.mark.parametrize(
    "code",
    [
        "predict_slowly();",
        "with ThreadPoolExecutor(2) as pool: list(pool.map(lambda _: predict_slowly(), range(3)))",
        "joblib.Parallel(2, prefer='threads')(joblib.delayed(predict_slowly)() for _ in range(3));",
    ],
)
def test_progress_of_a_slow_call_is_shown_and_then_erased(kernel, code):
    outputs, bars = kernel.run_slow_cell(code)
    assert outputs == [ERASED] and "<progress" in bars[0]


def test_progress_shows_the_escaped_label_and_the_fraction(kernel):
    code = """
progress_bars.DISPLAY_DELAY_SECONDS = float("inf")
with track_progress("<u>", 8) as advance:
    advance(2)
    progress_bars.DISPLAY_DELAY_SECONDS = 0
    wait_for_release()
"""
    _, bars = kernel.run_slow_cell(code)
    assert 'value="25"' in bars[0] and "&lt;u&gt;" in bars[0]


def test_progress_after_an_interrupt_is_erased_and_the_kernel_works(kernel):
    (bar, error), _ = kernel.run_slow_cell("predict_slowly()", kernel.manager.interrupt_kernel)
    assert bar == ERASED and error["ename"] == "KeyboardInterrupt"
    assert kernel.run_slow_cell("predict_slowly();")[0] == [ERASED]


def test_progress_after_an_error_beside_a_suspended_generator_is_erased(kernel):
    code = """
def generate_steps():
    with track_progress("Working"):
        yield wait_for_release()
steps = generate_steps()
print("before", flush=True)
next(steps)
raise ValueError
"""
    (printed, bar, error), _ = kernel.run_slow_cell(code)
    assert (printed["text"], bar, error["ename"]) == ("before\n", ERASED, "ValueError")


def test_progress_when_disabled_starts_no_task(kernel):
    code = """
from unittest.mock import patch
with patch.dict(os.environ, NEARKIN_NO_PROGRESS="1"), track_progress("Working"):
    assert not progress_bars.find_notebook_progress_bars()._tasks
"""
    assert kernel.run_slow_cell(code) == ([], [])


@pytest.mark.skipif(sys.platform != "linux", reason="forks")
def test_progress_in_a_forked_worker_is_not_shown(kernel):
    code = """
import multiprocessing
def check_worker():
    os._exit(progress_bars.find_notebook_progress_bars() is not None)
worker = multiprocessing.get_context("fork").Process(target=check_worker)
worker.start()
worker.join()
worker.exitcode
"""
    assert kernel.run_cell(code)[0][-1] == {"text/plain": "0"}
