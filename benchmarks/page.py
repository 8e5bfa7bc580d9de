"""The tables of docs/performance.md. Each row names a case, so the page lists what to run."""

from dataclasses import dataclass
from pathlib import Path

from benchmarks import report
from benchmarks.harness import Result

PAGE_PATH = Path(__file__).parents[1] / "docs" / "performance.md"
HARDWARE_PREFIX = "**Machine:** "


@dataclass
class Page:
    path: Path
    lines: list[str]
    line_indices: dict[str, int]  # by case name

    @classmethod
    def read(cls, path: Path = PAGE_PATH) -> "Page":
        lines, line_indices, is_in_table = path.read_text(encoding="utf-8").splitlines(), {}, False
        for index, line in enumerate(lines):
            cells = report.split_cells(line)
            if is_in_table and cells and not line.startswith("|---"):
                line_indices[cells[0]] = index
            is_in_table = bool(cells) and (is_in_table or cells[:4] == report.PAGE_HEADINGS)
        return cls(path, lines, line_indices)

    def get_cells(self, case_name: str) -> list[str]:
        return report.split_cells(self.lines[self.line_indices[case_name]])

    def start_run(self, hardware: str) -> None:
        """Erase every figure, so that an interrupted run cannot leave those of two runs."""
        self.lines = [
            f"{HARDWARE_PREFIX}{hardware}." if line.startswith(HARDWARE_PREFIX) else line
            for line in self.lines
        ]
        for case_name in self.line_indices:
            self._write_row([case_name])

    def record_result(self, result: Result) -> None:
        if result.timings and not result.is_incorrect:
            self._write_row(report.list_page_cells(result))

    def _write_row(self, cells: list[str]) -> None:
        column_count = len(self.get_cells(cells[0]))
        padded_cells = [*cells, *[""] * column_count][:column_count]
        self.lines[self.line_indices[cells[0]]] = report.join_cells(padded_cells)
        self.path.write_text("\n".join(self.lines) + "\n", encoding="utf-8")
