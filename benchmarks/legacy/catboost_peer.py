"""Default CatBoost, for `call_in_worker`. Tables are pandas frames, and models stay in the worker by name."""

import numpy as np

_models = {}


def convert_categories(X):
    """Return `X` with text for every column that is not numeric. CatBoost rejects a missing category."""
    names = X.select_dtypes(exclude=["number", "bool"]).columns
    return X.assign(**{name: X[name].astype(object).fillna("").astype(str).astype(object) for name in names})


def fit_catboost(name, X, y, is_classification, thread_count):
    """`X` is a result of `convert_categories`, as are the queries."""
    import catboost

    estimator = catboost.CatBoostClassifier if is_classification else catboost.CatBoostRegressor
    model = estimator(thread_count=thread_count, verbose=False, allow_writing_files=False)
    _models[name] = model.fit(X, y, cat_features=X.select_dtypes(exclude=["number", "bool"]).columns.tolist())


def predict_catboost(name, queries, thread_count):
    """Return the probabilities of the sorted classes, or the predicted numbers."""
    model = _models[name]
    return getattr(model, "predict_proba", model.predict)(queries, thread_count=thread_count)


def predict_catboost_singly(name, queries):
    """Make one call for each of `queries`: a frame of one row, or a dict, which CatBoost takes as a list."""
    results = [
        predict_catboost(name, [list(query.values())] if isinstance(query, dict) else query, 1)
        for query in queries
    ]
    return np.concatenate(results)
