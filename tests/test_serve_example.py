"""examples/serve.py, as a real server on loopback."""

import pytest

import nearkin as nk
from benchmarks.serving import post_json, run_clients_during_reloads, start_server


@pytest.fixture(scope="module")
def server(penguins, tmp_path_factory):
    X, path = penguins.drop("body_mass_g", "year"), tmp_path_factory.mktemp("serve") / "model.nk"
    models = [nk.Regressor().fit(X, penguins["body_mass_g"] * factor) for factor in (1, 2)]
    models[0].save(path)
    with start_server(path) as port:
        yield port, path, models, X.drop_nulls().to_dicts()[::20]


def test_server_during_reloads_answers_concurrent_clients_from_one_model_each(server):
    port, path, models, rows = server
    expected = {model.metadata_["content_hash"]: [model.predict(row)[0] for row in rows] for model in models}
    responses = run_clients_during_reloads(port, path, models, rows, client_count=16, reload_count=4)
    assert {response.body["model"] for response in responses} == expected.keys()
    for response in responses:
        assert response.body["prediction"] == expected[response.body["model"]][response.row_index]
        assert response.body["lower"] < response.body["prediction"] < response.body["upper"]
        assert sum(reason["weight"] for reason in response.body["reasons"]) == pytest.approx(1)


def test_server_with_top_zero_returns_the_prediction_without_reasons(server):
    port, *_, rows = server
    (_, explained), (_, plain) = post_json(port, rows[0]), post_json(port, rows[0], top=0)
    assert plain == explained | {"reasons": []}


@pytest.mark.parametrize(
    ("row", "message"),
    [
        ({"bill_length": 40}, "Unknown columns ['bill_length']"),
        ({"bill_length_mm": "long"}, "cannot be 'long'"),
        ({"bill_length_mm": [1, 2]}, "bill_length_mm"),
        ({"sex": None}, "Give a value"),
    ],
)
def test_server_with_invalid_request_names_the_cause(server, row, message):
    status, body = post_json(server[0], row)
    assert status == 422 and message in str(body["detail"])
