"""Score predictions on rows that the predictor has not seen.

`targets` holds the values to predict, `folds` splits the rows, and `scores` rates finished predictions.
`leave_one_out` rates a neighbor vote without fitting a model; tuning, feature selection and the choice of a
structured column's metric all use it, with the tie rule of `ties` that prediction uses too.
"""
