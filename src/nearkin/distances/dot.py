"""The negated inner product, for maximum inner product search."""

from dataclasses import dataclass
from typing import ClassVar

import numpy as np

from nearkin.distances.term_metric import ClosedForm, ClosedFormKind, TermMetric
from nearkin.distances.tracing import Operand


@dataclass(frozen=True)
class Dot(TermMetric):
    """The distance `-a.b`, so that the largest inner product ranks first. Its similarity is `a.b`.

    Examples
    --------
    >>> import nearkin as nk
    >>> nk.similarity([1, 2], [3, 4], metric=nk.Dot())
    11.0
    """

    name: ClassVar[str] = "dot"
    is_always_defined: ClassVar[bool] = True
    is_monotone: ClassVar[bool] = False
    max_abs_value: ClassVar[float] = 1e150

    @property
    def axioms(self) -> frozenset[str]:
        return frozenset({"symmetry"})

    @property
    def accepts_sparse_matrices(self) -> bool:
        return True

    def compute_term(self, a: Operand, b: Operand, *parameters: Operand) -> Operand:
        return a * b

    def finalize_distance(self, *totals: Operand) -> Operand:
        return 0 - totals[0]  # unlike negation, this never gives -0.0

    def to_similarity(self, distances: np.ndarray) -> np.ndarray:
        return 0 - distances

    def get_closed_form(self, column_count: int) -> ClosedForm:
        return ClosedForm.from_uniform_scale(ClosedFormKind.INNER_PRODUCT, column_count)
