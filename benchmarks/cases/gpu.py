"""Exact search on a GPU: `python -m benchmarks gpu`. Install `.[gpu]` and `flashlib`."""

from functools import partial

import numpy as np

import nearkin as nk
from benchmarks.contenders import use_nearkin
from benchmarks.dense_data import make_clustered, make_gaussian, make_uniform
from benchmarks.environment import UnavailableError
from benchmarks.harness import Case, WithSetup

PEER_BLOCK_SIZE = 1 << 30  # distances in one of PyTorch's blocks: 4 GiB
CHECK_BLOCK_SIZE = 1 << 28
BATCH_COUNT = 100


def make_gpu_data(make_data, *sizes, upload=True):
    import torch

    if not torch.cuda.is_available():
        raise UnavailableError("there is no GPU")
    arrays = make_data(*sizes, np.float32)
    return tuple(torch.from_numpy(rows).cuda() for rows in arrays) if upload else arrays


def run_synchronized(search, items, queries):
    """GPU calls are asynchronous, so wait for the work to end."""
    import torch

    result = search(items, queries)
    torch.cuda.synchronize()
    return result


def run_peer(search, metric, items, queries):
    """Host arrays are uploaded, and their results downloaded. Cosine is Euclidean on unit rows."""
    import torch

    tensors = [torch.as_tensor(rows, device="cuda") for rows in (items, queries)]
    result = search(*(map(torch.nn.functional.normalize, tensors) if metric == "cosine" else tensors))
    return [part.cpu().numpy() for part in result] if isinstance(items, np.ndarray) else result


def select_top_k(k, items, queries, compute_distances):
    import torch

    blocks = queries.split(max(1, PEER_BLOCK_SIZE // len(items)))
    results = [compute_distances(block).topk(k, largest=False) for block in blocks]
    return [torch.cat(parts) for parts in zip(*results, strict=True)]


def search_matmul(k, items, queries):
    """Uses TF32, which is PyTorch's fastest product of float32 rows."""
    import torch

    torch.set_float32_matmul_precision("high")
    squared_norms = items.square().sum(dim=1)
    return select_top_k(k, items, queries, lambda block: torch.addmm(squared_norms, block, items.T, alpha=-2))


def search_cdist(k, items, queries):
    import torch

    return select_top_k(k, items, queries, lambda block: torch.cdist(block, items, p=1))


def search_flashlib(k, items, queries):
    from flashlib import flash_knn

    return flash_knn(queries, items, k)


def build_nearkin_search(k, items, example_batch):
    return partial(nk.Index(items, device="cuda").search, k=k)


def build_graph_search(dtype_name, k, items, example_batch):
    """PyTorch at its fastest: the rows are converted and their norms stored, and a CUDA graph is replayed."""
    import torch

    torch.set_float32_matmul_precision("high")
    dtype = getattr(torch, dtype_name)
    rows, half_squared_norms = items.to(dtype), (items.square().sum(dim=1) / 2).to(dtype)
    queries = example_batch.to(dtype, copy=True)

    def select_neighbors():
        return torch.addmm(half_squared_norms, queries, rows.T, alpha=-1).topk(k, largest=False)

    select_neighbors()  # cuBLAS cannot initialize during a capture
    with torch.cuda.graph(graph := torch.cuda.CUDAGraph()):
        result = select_neighbors()

    def search(batch):
        queries.copy_(batch)
        graph.replay()
        return [part.clone() for part in result]

    search.graph_inputs = rows, half_squared_norms  # a graph does not keep them alive
    return search


def use_batches(build_search, batch_size):
    """Time a search of each batch in a built index, and wait for each result as a server would."""

    def set_up(items, queries):
        import torch

        batches = queries.split(batch_size)
        search = build_search(items, batches[0])

        def search_batches():
            results = []
            for batch in batches:
                results.append(search(batch))
                torch.cuda.synchronize()
            return [torch.cat(parts) for parts in zip(*results, strict=True)]

        return search_batches

    return WithSetup(set_up)


def check_neighbors(metric, actual, reference, items, queries):
    """Check every query against PyTorch in float64; under Manhattan, which is slow there, every 50th."""
    import torch

    sample = slice(None, None, 50 if metric == "manhattan" else 1)
    items, queries = (torch.as_tensor(rows, device="cuda").double() for rows in (items, queries[sample]))
    distances, rows, peer_rows = (
        torch.as_tensor(part, device="cuda")[sample] for part in (*actual, reference[1])
    )
    if metric == "cosine":
        items, queries = map(torch.nn.functional.normalize, (items, queries))
    batch_size, peer_error_count = CHECK_BLOCK_SIZE // len(items), 0
    for batch in (slice(start, start + batch_size) for start in range(0, len(queries), batch_size)):
        matrix = torch.cdist(queries[batch], items, p=1 if metric == "manhattan" else 2)
        matrix = matrix**2 / 2 if metric == "cosine" else matrix
        expected = matrix.topk(rows.shape[1], largest=False).values
        for values in (distances[batch], matrix.gather(1, rows[batch])):
            torch.testing.assert_close(values, expected, rtol=1e-9, atol=1e-9)
        is_too_far = matrix.gather(1, peer_rows[batch].long()) > expected[:, -1:] + 1e-9
        peer_error_count += int(is_too_far.any(dim=1).sum())
    return (
        f"a wrong neighbor for {peer_error_count / len(queries):.1%} of queries" if peer_error_count else None
    )


def make_case(name, make_data, sizes, k=10, metric="euclidean", target=2, upload=True):
    """Building is included."""
    is_manhattan = metric == "manhattan"
    peers = (
        {"cdist": search_cdist} if is_manhattan else {"PyTorch": search_matmul, "FlashLib": search_flashlib}
    )
    return Case(
        f"{metric} {name}, k={k}",
        partial(make_gpu_data, make_data, *sizes, upload=upload),
        partial(run_synchronized, use_nearkin(k, metric, device="cuda")),
        {
            peer: partial(run_synchronized, partial(run_peer, partial(search, k), metric))
            for peer, search in peers.items()
        },
        partial(check_neighbors, metric),
        target,
        rounds=1 if is_manhattan else 3,
    )


def make_batch_case(batch_size, k=10):
    return Case(
        f"built 1M x 128, {BATCH_COUNT} batches of {batch_size}, k={k}",
        partial(make_gpu_data, make_gaussian, 1_000_000, 128, BATCH_COUNT * batch_size),
        use_batches(partial(build_nearkin_search, k), batch_size),
        {
            peer: use_batches(partial(build_graph_search, dtype_name, k), batch_size)
            for peer, dtype_name in {"PyTorch": "float32", "PyTorch float16": "float16"}.items()
        },
        partial(check_neighbors, "euclidean"),
        target=2,
    )


MILLION_ROWS = 1_000_000, 128, 10_000

CASES = [
    make_case("1M x 128", make_gaussian, MILLION_ROWS),
    make_case("1M x 128", make_gaussian, MILLION_ROWS, k=100),
    make_case("1M x 128", make_gaussian, MILLION_ROWS, k=1000),
    make_case("1M x 128", make_gaussian, MILLION_ROWS, metric="manhattan", target=5),
    make_case("1M x 128", make_gaussian, MILLION_ROWS, metric="cosine"),
    make_case("1M x 128 from the host", make_gaussian, MILLION_ROWS, upload=False),
    make_case("clustered 1M x 128", make_clustered, MILLION_ROWS),
    make_case("500,000 x 768", make_gaussian, (500_000, 768, 10_000)),
    make_case("1M x 16", make_uniform, (1_000_000, 16, 10_000)),
    *map(make_batch_case, (1, 16, 256)),
    make_batch_case(16, k=1000),
]
