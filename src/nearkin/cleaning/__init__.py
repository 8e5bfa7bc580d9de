"""Clean a table by means of its rows' nearest neighbors.

    imputation/          `impute`: fill missing values from similar rows
    outlier_detection/   `outliers`: rank rows by local outlier factor or mean neighbor distance
    deduplication/       `duplicates`: group equal and nearly equal rows
    linkage/             `match_records`: find the records of one entity, for `duplicates` too
    label_noise.py       `suspects`: list labels that out-of-fold predictions contradict
    condensation.py      `condense`: keep only the rows that prediction needs

Each function ingests its input once, and checks its settings with `options.py`. Findings are returned as a
Polars frame that identifies rows by index (`results.py`), and a cleaned table in the type that was passed.
Equal rows are processed once, in an order derived from their content, so many copies cost little and the row
order changes no result.
"""

lazy from nearkin.cleaning.condensation import condense
lazy from nearkin.cleaning.deduplication.detection import duplicates
lazy from nearkin.cleaning.imputation.model import impute
lazy from nearkin.cleaning.label_noise import suspects
lazy from nearkin.cleaning.linkage.matching import match_records
lazy from nearkin.cleaning.outlier_detection.model import outliers

__all__ = ["condense", "duplicates", "impute", "match_records", "outliers", "suspects"]
