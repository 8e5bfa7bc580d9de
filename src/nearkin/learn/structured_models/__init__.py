"""Linear models of the structured columns' features, which are parts of the base model.

`fitting` fits one for each block of features that a column's kind brings, by `ridge` or, for many sparse
rows, by `coordinate_descent`. A `FeatureScaler` then applies them, so that a `FeatureMatrix` holds a few
scores and not the features. `weighting` keeps each column's own distance beside its scores. `masking`
serves the queries that lack columns. Nothing here depends on a column's kind.
"""
