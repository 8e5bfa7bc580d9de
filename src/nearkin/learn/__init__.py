"""Learning from neighbors. docs/learner.md describes the method.

    fit.py             fit_model: the one fit, from input to a `Model`
    predict.py         predict_rows: embed the queries, search, and count the vote
    incomplete.py      group the queries by the columns that they lack;  masked_models.py: a model for each
    explain.py         the training rows behind each prediction
    contributions.py   each prediction as a sum over the columns;  attribution.py: the scores by column
    decision.py        the positive class and its threshold
    time_feature.py    whether `time_column` is a feature too, and for which queries a date is
    multi_output.py    several columns of classes, as a regression on their indicators
    outlier_label.py   the label of a query that has no row within the radius
    add.py             append or replace rows; a new class runs the fit again
    remove.py          drop rows by id;  erasure.py: what only they had;  reinference.py: columns for a refit
    cross_predict.py   each training row's out-of-fold prediction
    model.py           Model: the fitted state that those share, and that a model file holds
    settings.py        the user's options;  plan.py: the decisions that depend on the table's size
    problem.py         a table that contains its own target

The subpackages are the stages of the fit, in order:

    training/          labeled rows, their duplicates, groups and folds
    encoders/          table -> features -> points and their metric
    base_model/        an additive model and trees, which give coordinates, the prior and adjustments
    structured_models/ linear models of the structured columns, as parts of the base model
    metric_learning/   the weights of the coordinates, and the choice among metrics
    tuning/            k, the kernel and conformal calibration, from out-of-fold neighbors
    voting/            the index of training points, and the vote itself

Two more serve a fitted model: `filtering/` restricts a query's neighbors, and `drift/` tests new rows.
`table_index/` searches a table without a target.
"""
