"""The registry of kinds."""

from nearkin.columns.kinds.base import Kind
from nearkin.columns.kinds.embedding import EmbeddingKind
from nearkin.columns.kinds.graph import GraphKind
from nearkin.columns.kinds.ignore import IgnoreKind
from nearkin.columns.kinds.image import ImageKind
from nearkin.columns.kinds.interval import IntervalKind
from nearkin.columns.kinds.location import LocationKind
from nearkin.columns.kinds.nominal import NominalKind
from nearkin.columns.kinds.ordinal import OrdinalKind
from nearkin.columns.kinds.presence import PresenceKind
from nearkin.columns.kinds.ratio import RatioKind
from nearkin.columns.kinds.sequence import SequenceKind
from nearkin.columns.kinds.series import SeriesKind
from nearkin.columns.kinds.set import SetKind
from nearkin.columns.kinds.sparse import SparseKind
from nearkin.columns.kinds.string import StringKind
from nearkin.columns.kinds.text import TextKind
from nearkin.columns.kinds.vector import VectorKind
from nearkin.errors import InputError

# In the order in which inference asks them. The last accepts any remaining column.
_BUILTIN_KINDS: tuple[Kind, ...] = (
    LocationKind(),
    GraphKind(),
    SparseKind(),
    ImageKind(),
    EmbeddingKind(),
    VectorKind(),
    SeriesKind(),
    SetKind(),
    SequenceKind(),
    TextKind(),
    StringKind(),
    IgnoreKind(),
    PresenceKind(),
    OrdinalKind(),
    NominalKind(),
    IntervalKind(),
    RatioKind(),
)
_kinds_by_name: dict[str, Kind] = {kind.name: kind for kind in _BUILTIN_KINDS}


def register_kind(kind: Kind) -> None:
    """Add a kind. Inference asks it before the built-in kinds, and `columns=` accepts its name.

    A saved model that uses the kind needs it registered in the process that loads the model.

    Parameters
    ----------
    kind : Kind
        An instance of a subclass of `Kind` or `StructuredKind`, with a new lowercase `name`.
    """
    if not isinstance(kind, Kind):
        raise InputError(f"kind must be an instance of Kind or StructuredKind; got {kind!r}.")
    name = getattr(kind, "name", None)
    if not isinstance(name, str) or not name.isidentifier() or not name.islower():
        raise InputError(f"kind.name must be a lowercase identifier; got {name!r}.")
    if name in _kinds_by_name:
        raise InputError(f"A kind named {name!r} is already registered. Choose another name.")
    _kinds_by_name[name] = kind


def unregister_kind(name: str) -> None:
    """Remove a kind that `register_kind` added."""
    if get_kind(name) in _BUILTIN_KINDS:
        raise InputError(f"The kind {name!r} is built in. Only a kind from register_kind can be removed.")
    del _kinds_by_name[name]


def get_kind(name: str) -> Kind:
    """Return the kind called `name`."""
    try:
        return _kinds_by_name[name]
    except KeyError:
        raise InputError(
            f"There is no column kind {name!r}. If it is a custom kind, call "
            "nearkin.columns.register_kind first."
        ) from None


def list_kinds() -> tuple[Kind, ...]:
    """Return all kinds, in the order in which inference asks them."""
    return (*list(_kinds_by_name.values())[len(_BUILTIN_KINDS) :], *_BUILTIN_KINDS)


def list_kinds_for_metric(metric_name: str) -> tuple[str, ...]:
    """Return the names of the kinds that an item metric measures, the preferred one first.

    >>> list_kinds_for_metric("dtw"), list_kinds_for_metric("euclidean")
    (('series', 'vector'), ())
    """
    primary = [kind.name for kind in _kinds_by_name.values() if kind.primary_metric == metric_name]
    return (
        *primary,
        *(kind.name for kind in _kinds_by_name.values() if metric_name in kind.secondary_metrics),
    )
