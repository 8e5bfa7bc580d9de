"""Select the cases, give every library the same threads, and print a table row as each case ends."""

import argparse
import os
import pkgutil
import sys
import traceback
from importlib import import_module

from benchmarks import cases, harness, report
from benchmarks.page import Page

THREAD_VARIABLE_PREFIXES = ["OMP_NUM", "OPENBLAS_NUM", "MKL_NUM", "NUMBA_NUM", "POLARS_MAX"]


def limit_threads(thread_count: int | None) -> int:
    """Confine this process to `thread_count` cores. Libraries read these variables when they are imported."""
    if hasattr(os, "sched_setaffinity"):
        cores = sorted(os.sched_getaffinity(0))[:thread_count]
        os.sched_setaffinity(0, cores)
        thread_count = len(cores)
    thread_count = thread_count or os.cpu_count() or 1
    os.environ.update({f"{prefix}_THREADS": str(thread_count) for prefix in THREAD_VARIABLE_PREFIXES})
    return thread_count


def find_cases(filters: list[str]) -> dict[str, harness.Case]:
    """Return, by title, the cases whose title contains every word of some filter.

    A filter that starts with a topic's name imports only that topic, so the others' peers may be missing.
    """
    topics = [topic.name for topic in pkgutil.iter_modules(cases.__path__)]
    selected_cases = {}
    for words in (text.lower().split() for text in filters or [""]):
        for topic in [topic for topic in topics if [topic] == words[:1]] or topics:
            for case in import_module(f"{cases.__name__}.{topic}").CASES:
                title = f"{topic}: {case.name}"
                if all(word in title.lower() for word in words):
                    selected_cases[title] = case
    return selected_cases


def find_page_cases(page: Page) -> dict[str, harness.Case]:
    """Return, by title, the cases that the rows of `page` name."""
    titled_cases = {case.name: (title, case) for title, case in find_cases([]).items()}
    return dict(titled_cases[name] for name in page.line_indices)


def main() -> int:
    os.environ["NEARKIN_NO_BACKGROUND_COMPILE"] = "1"  # A warm-up round must leave the kernels loaded.
    parser = argparse.ArgumentParser("python -m benchmarks", description="Time nearkin against its peers.")
    parser.add_argument("filters", nargs="*", help="run the cases whose title has all the words of a filter")
    parser.add_argument("--list", action="store_true", help="list the cases and run none")
    parser.add_argument("--page", action="store_true", help="rewrite the tables of docs/performance.md")
    parser.add_argument("--rounds", type=int, help="timed rounds after the warm-up (default: the case's own)")
    parser.add_argument("--threads", type=int, help="cores for every contender (default: all)")
    options = parser.parse_args()
    thread_count = limit_threads(options.threads)
    if options.page and options.filters:
        parser.error("--page takes no filters, since its figures must come from one run")
    page = Page.read() if options.page else None
    selected_cases = find_page_cases(page) if page else find_cases(options.filters)
    if not selected_cases:
        parser.error(f"no case matches {options.filters}; --list shows them all")
    if options.list:
        print(*selected_cases, sep="\n")
        return 0

    hardware = report.describe_hardware(thread_count)
    print(f"{hardware}\n\n{report.format_header()}", flush=True)
    if page:
        page.start_run(hardware)
    has_failure = False
    for title, case in selected_cases.items():
        try:
            result = harness.measure_case(case, options.rounds)
        except Exception as error:  # One broken case should not abort a long run.
            traceback.print_exc()
            result = harness.Result(case, notes=[f"FAILED with {type(error).__name__}"], is_incorrect=True)
        print(report.format_row(title, result), flush=True)
        if page:
            page.record_result(result)
        has_failure |= result.is_incorrect
    return int(has_failure)


if __name__ == "__main__":
    sys.exit(main())
