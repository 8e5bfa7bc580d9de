"""A pretrained model, identified so that a saved model finds the same one again."""

import hashlib
import os
from collections.abc import Callable, Hashable, Sequence
from dataclasses import dataclass, field
from functools import lru_cache
from typing import Any, Literal, Self

import numpy as np
import numpy.typing as npt

from nearkin.data.images import get_file_version
from nearkin.data.pretrained.cache import VectorCache
from nearkin.data.pretrained.networks import load_image_network, load_text_network, locate_model
from nearkin.errors import InputError

type Modality = Literal["text", "image"]
type EncodeCells = Callable[[list[Any]], npt.ArrayLike]  # texts, paths or pixel arrays to a row for each

DEFAULT_MODELS: dict[Modality, str] = {
    "text": "sentence-transformers/all-MiniLM-L6-v2",
    "image": "timm/resnet18.a1_in1k",
}


@dataclass(frozen=True, eq=False)
class CachedFunction:
    """A function that encodes cells, with the vectors that it has returned."""

    function: EncodeCells
    cache: VectorCache = field(default_factory=VectorCache)

    def __call__(self, cells: list[Any]) -> npt.ArrayLike:
        return self.function(cells)

    @property
    def __name__(self) -> str:
        return getattr(self.function, "__name__", type(self.function).__name__)


@dataclass(frozen=True)
class EmbeddingModel:
    """Maps cells to vectors.

    Attributes
    ----------
    source : str or callable
        A hub name, the absolute path of a directory, or the user's function.
    revision : str
        The hub's commit, or a digest of the directory's files. Empty for a function.
    modality : {"text", "image"}
    """

    source: str | CachedFunction
    revision: str
    modality: Modality

    @classmethod
    def from_source(cls, source: str | CachedFunction | None, modality: Modality) -> Self:
        """Pin `source`, or the default model, to its current revision."""
        if isinstance(source, CachedFunction):
            return cls(source, "", modality)
        return cls(*locate_model(source or DEFAULT_MODELS[modality]), modality)

    @property
    def name(self) -> str:
        return self.source if isinstance(self.source, str) else self.source.__name__

    def encode_cells(self, cells: Sequence[str] | np.ndarray, column_name: str) -> np.ndarray:
        """Return a float32 row for each of the non-null `cells`."""
        function = self.source if isinstance(self.source, CachedFunction) else _load_function(self)

        def encode_rows(rows: list[int]) -> np.ndarray:
            vectors = np.array(function([cells[row] for row in rows]), np.float32)
            if vectors.ndim != 2 or len(vectors) != len(rows) or not vectors.size:
                problem = f"an array of shape {vectors.shape} for {len(rows):,} cells"
            elif not np.isfinite(vectors).all():
                problem = "a missing or infinite number"
            else:
                return vectors
            raise InputError(
                f"The embedding model {self.name!r} returned {problem} in column {column_name!r}. "
                "It must return one row of finite numbers for each cell."
            )

        keys = [self._compute_key(cell) for cell in cells]
        return function.cache.get_vectors(keys, encode_rows, f"Embedding {column_name}")

    def _compute_key(self, cell: str | np.ndarray) -> Hashable:
        if isinstance(cell, np.ndarray):
            return cell.shape, hashlib.blake2b(cell.tobytes(), digest_size=16).digest()
        return (os.path.abspath(cell), get_file_version(cell)) if self.modality == "image" else cell


@lru_cache(maxsize=4)
def _load_function(model: EmbeddingModel) -> CachedFunction:
    load_network = load_text_network if model.modality == "text" else load_image_network
    return CachedFunction(load_network(model.name, model.revision))
