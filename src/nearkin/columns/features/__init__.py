"""The features that structured kinds give to the base model.

A kind's `fit_features` yields one extractor for each block of features:

| Module | Extractor | Features | Kinds |
|---|---|---|---|
| `terms` | `TermExtractor` | Sparse counts | Text, strings, sequences, sets, graphs, sparse rows |
| `convolutions` | `ConvolutionExtractor` | Pooled random convolutions | Series |
| `coordinates` | `CoordinateExtractor` | The numbers of a dense array | Vectors, images |

`scorer` applies a linear model to a block. A row's features never depend on the other rows of its batch.
"""
