"""A document for a client: for each query, or subject, the answer and the comparable rows behind it.

`content` arranges the predictions, explanations and contributions as plain values, to which `views` adds maps
and thumbnails. `document` writes them as HTML through the template, and `workbook` as an Excel file.
"""
