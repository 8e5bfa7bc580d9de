"""The scikit-learn estimators. They ingest input and delegate; `learn/` and `cleaning/` do the work.

    classifier.py, regressor.py                                  subclasses of supervised.py
    imputer.py, outlier_detector.py, neighbors_transformer.py    subclasses of unsupervised.py
    neighbor_search.py                                           `radius_neighbors` and the graph methods

`fit` calls `learn.fit.fit_model`, and `predict` calls `learn.predict.predict_rows`. A Dask collection is
dispatched to `distributed/` here. Nothing is re-exported, so that importing one module loads no other.
"""
