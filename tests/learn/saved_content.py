"""Searching a saved file for what it must not hold."""

import io
import zipfile

import numpy as np
import polars as pl

ARROW_SIGNATURE = b"ARROW1"


def read_decompressed_bytes(path):
    """Return the file's bytes, followed by those of each Arrow frame in it without compression."""
    content = io.BytesIO()
    content.write(path.read_bytes())
    with zipfile.ZipFile(path) as archive:
        for name in archive.namelist()[1:]:
            data = np.load(io.BytesIO(archive.read(name))).tobytes()
            if data.startswith(ARROW_SIGNATURE):
                frame = io.BytesIO()
                pl.read_ipc(io.BytesIO(data)).write_ipc(frame, compat_level=pl.CompatLevel.oldest())
                content.write(frame.getvalue())
    return content.getvalue()
