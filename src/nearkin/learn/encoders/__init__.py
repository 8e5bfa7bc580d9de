"""Encoders turn a user's rows into points, and supply the metric that compares the points.

    data --extract_features--> features --embed_rows--> points

`factory` picks and fits the encoder for some data and settings:

| Module | Encoder | For |
|---|---|---|
| `weighted` | `WeightedEncoder` | A table under `metric="auto"`. `metric_learning` sets its weights |
| `vector` | `VectorEncoder` | A table under `metric="auto"` whose columns form one vector, such as pixels |
| `fixed_metric` | `FixedMetricEncoder` | A table under a metric that the user named |
| `items` | `ItemEncoder` | A matrix or a list of items that goes to its metric unconverted |
| `precomputed` | `PrecomputedEncoder` | A matrix of distances, under `metric="precomputed"` |
| `pipeline` | `PipelineEncoder` | Any of these, after `prepare=`, `reduce=` or the step of `sparse_column` |

The first two share the `FeatureScaler` of `features`, whose output depends on no unit, name or column order.
"""
