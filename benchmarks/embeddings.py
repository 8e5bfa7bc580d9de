"""Real sentence embeddings: all-MiniLM-L6-v2 on the definitions in Princeton University's WordNet.

They take a few minutes to compute, so they are stored in the user's cache directory.
"""

from pathlib import Path

import numpy as np

from benchmarks.legacy import peers
from benchmarks.legacy.client import call_in_worker
from benchmarks.strings_data import load_glosses

CACHE_PATH = Path.home() / ".cache" / "nearkin-benchmarks" / "wordnet-minilm.npy"
MODEL_NAME = "Xenova/all-MiniLM-L6-v2"
EMBEDDING_COUNT = 110_000
MAX_TOKENS = 16


def load_sentence_embeddings():
    """Return `EMBEDDING_COUNT` unit vectors of 384 dimensions, in random order."""
    if not CACHE_PATH.exists():
        vectors = _embed_texts(load_glosses(with_examples=False)[:EMBEDDING_COUNT])
        CACHE_PATH.parent.mkdir(parents=True, exist_ok=True)
        np.save(CACHE_PATH.with_suffix(".part.npy"), vectors)
        CACHE_PATH.with_suffix(".part.npy").replace(CACHE_PATH)
    return np.load(CACHE_PATH)


def _embed_texts(texts):
    from huggingface_hub import hf_hub_download
    from tokenizers import Tokenizer

    tokenizer = Tokenizer.from_file(hf_hub_download(MODEL_NAME, "tokenizer.json"))
    tokenizer.padding = None
    all_ids = (list(encoding.ids) for encoding in map(tokenizer.compile().encode, texts))
    token_ids = [ids[:-1][: MAX_TOKENS - 1] + ids[-1:] for ids in all_ids]  # The last token marks the end.
    model_path = hf_hub_download(MODEL_NAME, "onnx/model_quantized.onnx")
    vectors = call_in_worker(peers.embed_tokens, model_path, token_ids)
    return vectors / np.linalg.norm(vectors, axis=1, keepdims=True)
