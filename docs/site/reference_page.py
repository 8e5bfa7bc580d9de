"""One generated page of the reference."""

from dataclasses import dataclass


@dataclass(frozen=True)
class ReferencePage:
    section: str  # The heading above its row in the index.
    title: str
    file_stem: str
    docstring: str
    body: str  # reStructuredText.
    mentions: tuple[str, ...]  # The inline code that links to it.

    @property
    def summary(self) -> str:
        """The first paragraph of the docstring, on one line."""
        return " ".join(self.docstring.split("\n\n")[0].split())

    @property
    def source(self) -> str:
        return f"{self.title}\n{'=' * len(self.title)}\n\n{self.body}\n"
