"""The options of an index, and their validation."""

from dataclasses import dataclass
from numbers import Real
from typing import Literal, get_args

from nearkin.checks import check_choice
from nearkin.errors import InputError
from nearkin.kernels.threads import resolve_thread_count

type SearchMethod = Literal["auto", "scan", "kdtree", "lsh", "ivf"]
type SplitRule = Literal["variance", "spread", "round_robin", "random"]
type CutRule = Literal["median", "mean"]

METHODS: tuple[str, ...] = get_args(SearchMethod.__value__)
SPLIT_RULES: tuple[str, ...] = get_args(SplitRule.__value__)
CUT_RULES: tuple[str, ...] = get_args(CutRule.__value__)
APPROXIMATE_METHODS = ("lsh", "ivf")
DEVICES = ("cpu", "cuda")


@dataclass(frozen=True)
class IndexOptions:
    """The keyword options of `Index`, which documents them."""

    method: SearchMethod = "auto"
    recall: float = 1.0
    split: SplitRule = "variance"
    cut: CutRule = "median"
    device: str = "cpu"
    n_jobs: int | None = None

    def __post_init__(self) -> None:
        check_choice("method", self.method, METHODS)
        check_choice("split", self.split, SPLIT_RULES)
        check_choice("cut", self.cut, CUT_RULES)
        check_choice("device", str(self.device).partition(":")[0], DEVICES)
        resolve_thread_count(self.n_jobs)
        if not (isinstance(self.recall, Real) and 0 < self.recall <= 1):
            raise InputError(f"recall must be above 0 and at most 1; got {self.recall!r}.")
        if self.method in APPROXIMATE_METHODS and self.recall == 1:
            raise InputError(
                f"method={self.method!r} is approximate and needs a recall below 1, such as 0.95; "
                f"got recall={self.recall!r}."
            )

    @property
    def is_approximate(self) -> bool:
        return self.recall < 1 and self.method in ("auto", *APPROXIMATE_METHODS)

    @property
    def thread_count(self) -> int:
        return resolve_thread_count(self.n_jobs)


DEFAULT_OPTIONS = IndexOptions()
