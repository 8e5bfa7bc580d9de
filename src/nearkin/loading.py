"""`nearkin.load`. Loading an index imports neither Polars nor scikit-learn, and works on Python 3.12."""

from os import PathLike
from typing import TYPE_CHECKING, cast

from nearkin.search import Index
from nearkin.search.warm_up import warm_up_index
from nearkin.storage import load_object

if TYPE_CHECKING:
    from nearkin.estimators.classifier import Classifier
    from nearkin.estimators.imputer import Imputer
    from nearkin.estimators.neighbors_transformer import NeighborsTransformer
    from nearkin.estimators.outlier_detector import OutlierDetector
    from nearkin.estimators.regressor import Regressor
    from nearkin.prepare import Step
    from nearkin.table_search import TableIndex

type Loadable = (
    Classifier | Regressor | Imputer | OutlierDetector | NeighborsTransformer | Index | TableIndex | Step
)


def load(path: str | PathLike[str], *, mmap: bool | None = None) -> Loadable:
    """Load what `.save()`, `nearkin fit` or `nearkin index` wrote. The file is data: loading it runs no code.

    A large exact index of rows of numbers also loads its kernels, so that its first queries do not wait.

    Parameters
    ----------
    path : str or path-like
        The file, in any released format version.
    mmap : bool, optional
        True maps the file into memory, and it must then not be modified while the result is in use. False
        reads it whole. By default the result is independent of the file: it is read whole, except that an
        index of 512 MiB or more is copied to the temporary directory and mapped there.

    Returns
    -------
    Classifier, Regressor, Imputer, OutlierDetector, NeighborsTransformer, Index, TableIndex or step
        The fitted object that was saved.
    """
    content = load_object(path, mmap=mmap)
    if isinstance(content, Index):
        warm_up_index(content)
        return content

    from nearkin.learn.model import Model

    if not isinstance(content, Model):
        from nearkin.table_search import TableIndex, warm_up_table_index

        if isinstance(content, TableIndex):
            warm_up_table_index(content)
        return cast("Loadable", content)

    # A predictor's file holds only its `Model`, so that the command line reads it without scikit-learn.
    from nearkin.estimators.classifier import Classifier
    from nearkin.estimators.regressor import Regressor
    from nearkin.learn.warm_up import warm_up_model

    warm_up_model(content)
    if content.target_schema.task == "classification":
        return Classifier.from_model(content)
    return Regressor.from_model(content)
