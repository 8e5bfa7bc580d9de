"""Preparation steps: transformers that replace the columns of certain kinds and pass the others through.

A step learns only in `fit`, and returns a Polars frame with named columns. It works in a scikit-learn
pipeline, or as a model's `prepare=`, where a `StepChain` fits it and it is saved with the model.

To add a step, subclass `ColumnStep` (each column separately) or `Step` (all columns together), name it in
`registry.py` and `nearkin.prepare`, and declare its saved fields in `nearkin.storage`.
"""
