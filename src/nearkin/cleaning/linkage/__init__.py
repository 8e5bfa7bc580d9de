"""Record linkage: find the rows that denote one entity, without labels.

docs/recipes/linkage.md has the method.

columns.py      reads each column of a list as text, a quantity or a structured value
alignment.py    pairs the columns of two lists, by name or content
records.py      turns the rows into TF-IDF vectors, and compares pairs of them field by field
candidates.py   finds the pairs that are worth comparing
scoring.py      the logistic model of a pair's log-odds, and its prior
two_lists.py    fits that model by EM, under the constraint that a row has one match
one_list.py     fits a mixture to the pairs of one list, and groups its rows
matching.py     `match_records`. `duplicates` is in `deduplication`
"""
