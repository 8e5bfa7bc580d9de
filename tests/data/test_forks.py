"""A worker that was forked after Polars started its threads never hangs."""

import multiprocessing
import os

import numpy as np
import pytest

import nearkin as nk

pytestmark = [
    pytest.mark.skipif(not hasattr(os, "fork"), reason="this platform cannot fork"),
    pytest.mark.filterwarnings("ignore:.*fork:DeprecationWarning"),
]


def call_in_forked_worker(function):
    """Return the result of `function`, or the message of its InputError."""
    context = multiprocessing.get_context("fork")
    receiver, sender = context.Pipe(duplex=False)

    def send_result():
        try:
            sender.send(function())
        except nk.InputError as error:
            sender.send(str(error))

    worker = context.Process(target=send_result)
    worker.start()
    try:
        assert receiver.poll(60), "the worker hangs"
        return receiver.recv()
    finally:
        worker.kill()
        worker.join()


def test_frame_in_forked_worker_raises_and_names_spawn(houses):
    X, y = houses(40)
    model = nk.Regressor().fit(X, y)
    for call in (lambda: model.predict(X), lambda: nk.Regressor().fit(X, y), lambda: nk.evaluate(X, "area")):
        assert '"spawn"' in call_in_forked_worker(call)


def test_array_in_forked_worker_predicts_or_names_spawn():
    X = np.random.default_rng(0).normal(size=(40, 3))
    model = nk.Regressor().fit(X, X.sum(axis=1))
    expected = model.predict(X).tolist()
    assert call_in_forked_worker(lambda: model.predict(X).tolist()) == expected
    for call in (lambda: model.predict_table(X), lambda: model.explain(X), lambda: model.add(X, X[:, 0])):
        assert '"spawn"' in call_in_forked_worker(call)
