"""Learn the distance for `metric="auto"`.

`selection` is the entry point: it fits the base model, has `weights` learn a weight for each coordinate, and
validates the result against simpler metrics. `weights` minimizes the vote's `loss` on held-out rows with
`lbfgs`. Decisions that depend on the size of the table come from the `FitPlan`.
"""
