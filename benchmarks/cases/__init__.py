"""One module per topic, each with a list `CASES` of `benchmarks.harness.Case`."""
