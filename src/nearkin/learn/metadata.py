"""What identifies a model: when and with what it was fitted, a hash of its content, and the user's notes."""

import hashlib
import json
import platform
from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from datetime import UTC, datetime
from time import perf_counter
from typing import Self

import numpy as np
import polars as pl

from nearkin.errors import InputError
from nearkin.formatting import format_list
from nearkin.version import __version__

BUILT_IN_KEYS = ("task", "target", "row_count", "content_hash", "fitted_at", "fit_seconds", "versions")


@dataclass(frozen=True)
class Provenance:
    """The first three fields are None in files from before format 3."""

    fitted_at: str | None = None
    fit_seconds: float | None = None
    versions: dict[str, str] | None = None
    user_metadata: dict[str, object] = field(default_factory=dict)

    def record_fit(self, start_time: float) -> Self:
        """Describe a fit that began at `start_time`, by `perf_counter`, and has just ended."""
        versions = {
            "nearkin": __version__,
            "python": platform.python_version(),
            "numpy": np.__version__,
            "polars": pl.__version__,
        }
        fitted_at = datetime.now(UTC).isoformat(timespec="seconds")
        return replace(
            self, fitted_at=fitted_at, fit_seconds=round(perf_counter() - start_time, 3), versions=versions
        )

    def add_user_metadata(self, metadata: Mapping[str, object]) -> Self:
        if not isinstance(metadata, Mapping) or not all(isinstance(key, str) for key in metadata):
            raise InputError(f"metadata must be a mapping with text as keys; got {metadata!r}.")
        if reserved_keys := [key for key in metadata if key in BUILT_IN_KEYS]:
            raise InputError(
                f"metadata cannot set {format_list(reserved_keys)}, which nearkin sets. Rename it."
            )
        try:
            copied = json.loads(json.dumps(dict(metadata), default=_convert_numpy_value))
        except (TypeError, ValueError) as error:
            raise InputError(f"metadata must hold only what JSON can: {error}. Convert it to text.") from None
        return replace(self, user_metadata=self.user_metadata | copied)


def _convert_numpy_value(value: object) -> object:
    """Scores and counts are often NumPy scalars, which `json` rejects."""
    if isinstance(value, np.generic | np.ndarray) and value.dtype.kind in "biuf":
        return value.tolist()
    raise TypeError(f"got a value of type {type(value).__name__}")


def compute_content_hash(row_hashes: np.ndarray, settings: Mapping[str, object]) -> str:
    """Hash the training rows, in any order, and the settings in effect."""
    digest = hashlib.sha256(np.sort(row_hashes).astype("<u8").tobytes())
    digest.update(json.dumps(settings, sort_keys=True, default=str).encode())
    return digest.hexdigest()
