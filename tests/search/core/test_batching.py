import pytest

from nearkin.search.core.batching import QueryCost, choose_batch_size


@pytest.mark.parametrize(
    ("cost", "expected_size"),
    [
        pytest.param(QueryCost(1e4), 250, id="one batch per thread"),
        pytest.param(QueryCost(1e4, batches_per_thread=5), 50, id="uneven queries"),
        pytest.param(QueryCost(1e4, batches_per_thread=0), 1000, id="no optional split"),
        pytest.param(QueryCost(100), 2000, id="too little work for threads"),
        pytest.param(QueryCost(1e7), 10, id="time limit"),
        pytest.param(QueryCost(1e7, min_batch_size=50), 50, id="shared pass over the items"),
        pytest.param(QueryCost(1e7, 100, memory_budget=500, min_batch_size=50), 5, id="memory limit"),
        pytest.param(QueryCost(1e12, 1e12), 1, id="query above both limits"),
        pytest.param(QueryCost(1e4, alignment=48), 288, id="alignment"),
    ],
)
def test_batch_size_for_1000_queries_on_4_threads_follows_the_cost(cost, expected_size):
    assert choose_batch_size(1000, cost, 4) == expected_size


def test_batch_size_for_zero_queries_is_positive():
    assert choose_batch_size(0, QueryCost(1e12), 4) >= 1
