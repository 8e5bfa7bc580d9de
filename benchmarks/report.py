"""Results as a Markdown table."""

import platform
import re
from pathlib import Path

import psutil

from benchmarks.harness import NEARKIN, Result, Timing

HEADINGS = ["Case", "nearkin", "Fastest peer", "Ratio", "Target", "Extra memory (peer's)", "Notes"]
PAGE_HEADINGS = ["Work", "nearkin", "Fastest peer", "Ratio"]
INSTRUCTION_SETS = {"amx_int8": "AMX", "avx512_vnni": "AVX-512 VNNI", "avx_vnni": "AVX VNNI", "avx2": "AVX2"}
TIME_UNITS = [("s", 1), ("ms", 1e-3), ("µs", 1e-6)]


def describe_hardware(thread_count: int) -> str:
    cpuinfo_path = Path("/proc/cpuinfo")
    cpuinfo = cpuinfo_path.read_text() if cpuinfo_path.exists() else ""
    model = re.search(r"model name\s*: (.*)", cpuinfo)
    flags = set(cpuinfo.split())
    parts = [
        model[1] if model else platform.processor() or platform.machine(),
        *[name for flag, name in INSTRUCTION_SETS.items() if flag in flags][:1],
        f"{thread_count} threads",
        f"{psutil.virtual_memory().total / 2**30:.0f} GiB",
        f"{platform.system()}, Python {platform.python_version()}",
    ]
    return ", ".join(parts)


def format_header() -> str:
    return f"{join_cells(HEADINGS)}\n{'|---' * len(HEADINGS)}|"


def format_row(title: str, result: Result) -> str:
    if not result.timings:
        return join_cells([title, "", "", "", "", "", "; ".join(result.notes)])
    case, timing, peer, ratio = result.case, result.timings[NEARKIN], result.fastest_peer, result.speed_ratio
    slower_peers = [
        f"{name} {_format_time(other)}"
        for name, other in result.timings.items()
        if name not in (NEARKIN, peer)
    ]
    memory = f"{timing.megabytes:,.0f} MB"
    if peer:
        memory += f" ({result.timings[peer].megabytes:,.0f} MB)"
    if case.memory_limit:
        memory += (
            f", limit {case.memory_limit:,.0f} MB {_format_status(timing.megabytes <= case.memory_limit)}"
        )
    target = f"{case.target:.3g}x" if case.target else ""
    if case.target and ratio:
        target += f" {_format_status(ratio >= case.target and not result.is_incorrect)}"
    peer_cell = f"{peer} {_format_time(result.timings[peer])}" if peer else ""
    ratio_cell = f"**{_format_number(ratio)}x**" if ratio else ""
    notes = "; ".join(slower_peers + result.notes)
    return join_cells([title, _format_time(timing), peer_cell, ratio_cell, target, memory, notes])


def list_page_cells(result: Result) -> list[str]:
    """Return the cells under `PAGE_HEADINGS`, then the check's note on the answers."""
    peer, ratio = result.fastest_peer, result.speed_ratio
    note_prefix = f"{peer or NEARKIN}: "
    return [
        result.case.name,
        _format_time(result.timings[NEARKIN]),
        f"{peer} {_format_time(result.timings[peer])}" if peer else "",
        f"{ratio:#.2g}" if ratio and ratio < 9.95 else f"{ratio:.0f}" if ratio else "",
        "".join(note.removeprefix(note_prefix) for note in result.notes if note.startswith(note_prefix)),
    ]


def _format_status(is_met: bool) -> str:
    return "met" if is_met else "MISSED"


def _format_time(timing: Timing) -> str:
    unit, scale = next((pair for pair in TIME_UNITS if timing.seconds >= pair[1]), TIME_UNITS[-1])
    return f"{_format_number(timing.seconds / scale)} {unit}" + ("" if timing.is_warm else " (one run)")


def _format_number(value: float) -> str:
    return f"{value:,.0f}" if value >= 100 else f"{value:.3g}"


def join_cells(cells: list[str]) -> str:
    return "| " + " | ".join(cell.replace("|", "\\|") for cell in cells) + " |"


def split_cells(line: str) -> list[str]:
    """Return the cells of a table row, or none for any other line."""
    return [cell.strip() for cell in re.split(r"(?<!\\)\|", line)[1:-1]] if line.startswith("|") else []
