"""Gradient-boosted trees, as a part of the base model. They find thresholds and conjunctions.

`inputs` converts features to the trees' inputs, among them the counts and target statistics of `categories`.
`training` boosts the `objective` with `lightgbm`, whose trees are copied into a `forest`. From then on only
`forest` and its `kernel` evaluate them. `model` is the resulting part.
"""
