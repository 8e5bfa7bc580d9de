"""Find and run pretrained networks: sentence-transformers for text, and timm for images.

Neither runs code from a model's repository.
"""

import hashlib
import os
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path

import numpy as np
lazy import timm
lazy import torch
lazy from huggingface_hub import snapshot_download
lazy from huggingface_hub.utils import disable_progress_bars
lazy from sentence_transformers import SentenceTransformer
lazy from transformers.utils.logging import set_tqdm_hook

from nearkin.data.images import load_rgb_image
from nearkin.errors import InputError, require_extra
from nearkin.progress import track_progress

IMAGES_PER_BATCH = 16
# Settings, vocabularies and weights. Repositories also hold the same weights as pickles, and code.
MODEL_FILE_SUFFIXES = (".json", ".txt", ".model", ".safetensors")

type ImageCell = str | np.ndarray  # a path, or uint8 pixels


def locate_model(source: str) -> tuple[str, str]:
    """Return the absolute path and a digest of a directory, or the name and commit of a hub model."""
    if os.path.isdir(source):
        return os.path.abspath(source), _compute_directory_digest(source)
    name, _, revision = source.partition("@")
    return name, Path(_download_snapshot(name, revision or None)).name


def load_text_network(name: str, revision: str) -> Callable[[Sequence[str]], np.ndarray]:
    directory = _get_directory(name, revision)
    with _report_load_errors(name):
        previous_hook = set_tqdm_hook(lambda tqdm, args, kwargs: tqdm(*args, **kwargs | {"disable": True}))
        try:
            network = SentenceTransformer(directory, trust_remote_code=False, local_files_only=True)
        finally:
            set_tqdm_hook(previous_hook)
    return lambda texts: np.asarray(network.encode(list(texts), show_progress_bar=False))


def load_image_network(name: str, revision: str) -> Callable[[Sequence[ImageCell]], np.ndarray]:
    directory = _get_directory(name, revision)
    with _report_load_errors(name):
        network = timm.create_model(f"local-dir:{directory}", pretrained=True, num_classes=0).eval()
    device = torch.accelerator.current_accelerator(check_available=True) or torch.device("cpu")
    network, config = network.to(device), timm.data.resolve_model_data_config(network)
    transform, side = timm.data.create_transform(**config), max(config["input_size"])

    def encode_batch(cells: Sequence[ImageCell]) -> np.ndarray:
        with torch.inference_mode():
            pixels = torch.stack([transform(load_rgb_image(cell, side)) for cell in cells])
            return network(pixels.to(device)).float().cpu().numpy()

    return lambda cells: np.concatenate(
        [
            encode_batch(cells[start : start + IMAGES_PER_BATCH])
            for start in range(0, len(cells), IMAGES_PER_BATCH)
        ]
    )


def _get_directory(name: str, revision: str) -> str:
    if not os.path.isabs(name):
        return _download_snapshot(name, revision)
    if _compute_directory_digest(name) != revision:  # Other weights give vectors unlike the stored ones.
        raise InputError(
            f"The pretrained model in {name} is missing, or has changed since the fit. "
            "Restore that directory, or fit again."
        )
    return name


def _download_snapshot(name: str, revision: str | None) -> str:
    with _report_load_errors(name), disable_progress_bars(), track_progress(f"Fetching {name}"):
        patterns = [f"*{suffix}" for suffix in MODEL_FILE_SUFFIXES]
        return str(snapshot_download(name, revision=revision, allow_patterns=patterns, max_workers=1))


def _compute_directory_digest(directory: str) -> str:
    digest = hashlib.sha256()
    for path in sorted(Path(directory).rglob("*")):
        if path.suffix in (*MODEL_FILE_SUFFIXES, ".bin", ".pth") and path.is_file():
            with path.open("rb") as file:
                digest.update(hashlib.file_digest(file, "sha256").digest())
    return digest.hexdigest()


@contextmanager
def _report_load_errors(source: str) -> Iterator[None]:
    with require_extra("embeddings", "embedding_columns"):
        try:
            yield
        except ModuleNotFoundError:
            raise
        except Exception as error:  # The three libraries and their HTTP client share no base class.
            cause = str(error).strip().partition("\n")[0].rstrip(".")
            raise InputError(
                f"Cannot load the pretrained model {source!r}: {type(error).__name__}: {cause}. Give the hub "
                "name or the directory of a sentence-transformers model for text, or a timm model for images."
            ) from error
