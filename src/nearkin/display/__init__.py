"""How results appear in a notebook and at Python's prompt. The command line prints the same content.

    summary.py         Summary: a result's sentences and tables, independent of any output format
    cells.py           the text of a cell or a column
    html.py, text.py   a summary as HTML, and as the plain text of `repr`
    frame.py           a Polars frame that displays as a summary
    progress_bars.py   progress in a Jupyter kernel

Each result builds its own summary. Rendering needs only the standard library, and is bounded in size.
"""
