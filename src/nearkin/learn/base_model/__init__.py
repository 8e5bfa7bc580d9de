"""The base model: a model of the target that supports the neighbor vote.

Its scores are used three times: as coordinates of the learned metric, as the vote's prior, and to adjust a
neighbor's value for its difference from the query. A `link` converts them to estimates.

It is an `ensemble` of the additive model and other `parts`, such as boosted `trees`, which `stacking` weights
by their out-of-fold scores.

For the additive model, `screening` rates the columns, `basis` expands them and their `cycles` into terms,
`ridge` fits the terms, and `interactions` adds pairs of columns that explain the residuals. `additive` runs
these steps. The result is a sum of `effects`, which `fused` evaluates together.
"""
