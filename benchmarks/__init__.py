"""Time nearkin against its peers: `python -m benchmarks [FILTER...]`.

Each module in `cases/` lists its `CASES`. `harness` times a case and checks the results, and `report` prints
them as Markdown. The harness needs only NumPy and psutil; cases import their peers when they run. Peers with
no build for the current Python run in a subprocess (`legacy/`).
"""
