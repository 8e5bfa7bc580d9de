"""A Polars frame that displays as a summary, and is in every other respect an ordinary frame."""

from collections.abc import Callable
from typing import Self, SupportsIndex

import polars as pl

from nearkin.display.html import render_html
from nearkin.display.summary import Summary
from nearkin.display.text import render_text
from nearkin.formatting import format_count, format_list

MAX_LISTED_COLUMNS = 10

type FrameSummarizer = Callable[[pl.DataFrame], Summary]


class SummarizedFrame(pl.DataFrame):
    """`str` gives Polars' own text. So does every display of a derived frame, or of one changed in place."""

    _summarize: FrameSummarizer | None = None
    _original: pl.DataFrame

    @classmethod
    def from_frame(cls, frame: pl.DataFrame, summarize: FrameSummarizer) -> Self:
        """Share the data of `frame`. `summarize` is called only for a display."""
        result = cls(frame)
        result._summarize, result._original = summarize, frame
        return result

    def __reduce_ex__(self, protocol: SupportsIndex) -> tuple[object, ...]:
        """Pickle an ordinary frame, which loads without nearkin."""
        return pl.DataFrame, (), self.__getstate__()

    def __repr__(self) -> str:
        summary = self._build_summary()
        return render_text(summary) if summary else super().__repr__()

    def _repr_html_(self, **options: bool) -> str:
        summary = self._build_summary()
        return render_html(summary) if summary else super()._repr_html_(**options)

    def _build_summary(self) -> Summary | None:
        if self._summarize is None or not self.equals(self._original):
            return None
        summary = self._summarize(self._original)
        description = (
            f"This is a Polars frame of {format_count(self.height, 'row')}, with the columns "
            f"{format_list(self.columns, max_count=MAX_LISTED_COLUMNS)}."
        )
        return summary._replace(footer=f"{summary.footer} {description}".strip())
