"""The user's options for a model, validated."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, fields
from numbers import Real
from typing import Any, Literal, Self

from nearkin.checks import check_choice, is_integer_at_least
from nearkin.columns import ColumnOverrides, KindOverride
from nearkin.columns.embedding_columns import (
    EmbeddingColumns,
    merge_embedding_overrides,
    normalize_embedding_columns,
)
from nearkin.distances import MetricLike
from nearkin.errors import InputError
from nearkin.kernels.threads import resolve_thread_count
from nearkin.learn.voting.rule import KERNEL_NAMES, SMOOTH_KERNEL_EXPONENTS, KernelFunction, KernelName
from nearkin.prepare.scaling import SCALE_METHODS, ScaleMethod
from nearkin.search.core.options import IndexOptions, SearchMethod
from nearkin.validation.thresholds import ThresholdCriterion, parse_decision_threshold
lazy from nearkin.prepare import Step

type Label = str | int | float | bool
type OutlierLabel = Label | Sequence[Label]  # also "most_frequent"
type NeighborCount = int | Literal["auto"]
type VoteWeights = Literal["auto"] | KernelName | KernelFunction
type StepsLike = Step | str | Sequence[Step | str]
type ClassWeight = Literal["balanced"] | Mapping[Any, float]  # Mapping is invariant in its key type.


@dataclass(frozen=True)
class Settings:
    """The parameters of `nearkin.Classifier`, which documents them."""

    n_neighbors: NeighborCount = "auto"
    weights: VoteWeights = "auto"
    metric: MetricLike = "auto"
    scale: ScaleMethod | None = None
    columns: ColumnOverrides | None = None
    class_weight: ClassWeight | None = None
    id: str | None = None
    method: SearchMethod = "auto"
    recall: float = 1.0
    device: str = "cpu"
    n_jobs: int | None = None
    random_state: int | None = 0
    prepare: StepsLike | None = None
    reduce: float | None = None
    keep_columns: str | Sequence[str] | None = None
    embedding_columns: EmbeddingColumns | None = None
    decision_threshold: float | str | None = None
    pos_label: Label | None = None
    time_column: str | None = None
    radius: float | None = None
    outlier_label: OutlierLabel | None = None

    def __post_init__(self) -> None:
        if self.n_neighbors != "auto" and not is_integer_at_least(self.n_neighbors, 1):
            raise InputError(
                f'n_neighbors must be "auto" or a whole number of at least 1, not {self.n_neighbors!r}.'
            )
        if not callable(self.weights) and self.weights not in ("auto", *KERNEL_NAMES):
            raise InputError(
                f"There are no weights {self.weights!r}. Choose from auto, {', '.join(KERNEL_NAMES)}."
            )
        if self.scale is not None:
            check_choice("scale", self.scale, SCALE_METHODS)
        if not (self.class_weight in (None, "balanced") or isinstance(self.class_weight, Mapping)):
            raise InputError(
                f'class_weight must be "balanced" or map labels to weights, not {self.class_weight!r}.'
            )
        if self.random_state is not None and not is_integer_at_least(self.random_state, 0):
            raise InputError(f"random_state must be a whole number of at least 0, not {self.random_state!r}.")
        self._resolve_radius()
        parse_decision_threshold(self.decision_threshold)
        IndexOptions(**self.search_options)  # Validates them.
        object.__setattr__(self, "embedding_columns", normalize_embedding_columns(self.embedding_columns))

    def _resolve_radius(self) -> None:
        """Validate `radius`. It is in the units of the data, so the metric and the kernel are not learned."""
        if (radius := self.radius) is None:
            if self.outlier_label is not None:
                raise InputError(
                    f"outlier_label={self.outlier_label!r} needs a `radius`. Omit it, or pass one."
                )
            return
        if isinstance(radius, bool) or not (isinstance(radius, Real) and radius >= 0):
            raise InputError(f"radius must be a number of at least 0; got {radius!r}.")
        for name, value in (("n_neighbors", self.fixed_k), ("time_column", self.time_column)):
            if value is not None:
                raise InputError(
                    f"radius={radius} cannot be combined with {name}={value!r}. Omit one of them."
                )
        object.__setattr__(self, "radius", float(radius))
        object.__setattr__(self, "metric", "euclidean" if self.learns_metric else self.metric)
        object.__setattr__(self, "weights", self.fixed_kernel or "uniform")

    @classmethod
    def from_kwargs(cls, kwargs: Mapping[str, Any]) -> Self:
        """Like `Settings(**kwargs)`, but an unknown name raises an InputError that lists the known ones."""
        known_names = [field.name for field in fields(cls)]
        for name in sorted(kwargs):
            check_choice("setting", name, known_names)
        return cls(**kwargs)

    @property
    def search_options(self) -> dict[str, Any]:
        """The keyword arguments for `Index`."""
        return {"method": self.method, "recall": self.recall, "device": self.device, "n_jobs": self.n_jobs}

    @property
    def allows_scan(self) -> bool:
        """Whether the search may be an exact scan, which is all that a sum of several distances supports."""
        return self.method in ("auto", "scan") and self.recall == 1

    @property
    def column_overrides(self) -> dict[Any, KindOverride]:
        """`columns` together with `embedding_columns`."""
        return merge_embedding_overrides(self.columns, self.embedding_columns)

    @property
    def kept_column_names(self) -> list[str]:
        """`keep_columns` as a list, and `time_column`, which a refit needs."""
        names = self.keep_columns
        names = [] if names is None else [names] if isinstance(names, str | int) else names
        return [str(name) for name in (*names, self.time_column) if name is not None]

    @property
    def thread_count(self) -> int:
        return resolve_thread_count(self.n_jobs)

    @property
    def fixed_k(self) -> int | None:
        """`n_neighbors`, unless it is to be tuned."""
        return None if self.n_neighbors == "auto" else int(self.n_neighbors)

    @property
    def fixed_kernel(self) -> KernelName | KernelFunction | None:
        """`weights`, unless it is to be tuned."""
        return None if self.weights == "auto" else self.weights

    @property
    def learns_metric(self) -> bool:
        return isinstance(self.metric, str) and self.metric == "auto"

    @property
    def needs_tuning(self) -> bool:
        """Whether the metric, k or a kernel's bandwidth is left to the fit."""
        if self.radius is not None:
            return False
        kernel = self.fixed_kernel
        has_bandwidth = kernel is None or (isinstance(kernel, str) and kernel in SMOOTH_KERNEL_EXPONENTS)
        return self.learns_metric or self.fixed_k is None or (has_bandwidth and self.fixed_k > 1)

    @property
    def needs_held_out_rows(self) -> bool:
        """Whether the fit holds out rows, and so calibrates at once."""
        has_criterion = isinstance(parse_decision_threshold(self.decision_threshold), ThresholdCriterion)
        return self.needs_tuning or has_criterion or self.time_column is not None

    @property
    def seed(self) -> int:
        return int(self.random_state or 0)
