"""A directory of Parquet files, or of image, text, graph or FASTA files with a subdirectory per class."""

import os
from collections import defaultdict
from collections.abc import Iterator
from enum import StrEnum, auto
from pathlib import Path

import polars as pl

from nearkin.data.images import IMAGE_SUFFIXES
from nearkin.errors import InputError
from nearkin.files.batch import RawBatch
from nearkin.files.formats.base import Format
from nearkin.files.formats.edge_list import EDGE_LIST, EDGE_LIST_SUFFIXES
from nearkin.files.formats.fasta import FASTA, FASTA_SUFFIXES
from nearkin.files.formats.graphml import GRAPHML
from nearkin.files.formats.parquet import PARQUET_SUFFIXES, read_parquet_directory
from nearkin.files.formats.unsupported import check_not_unsupported
from nearkin.files.options import ReadOptions
from nearkin.files.source import Source, get_format_suffix
from nearkin.formatting import format_count, format_list
from nearkin.log import log_warning
from nearkin.progress import track_progress


class _FileType(StrEnum):
    IMAGE = auto()
    TEXT = auto()
    FASTA = auto()
    EDGE_LIST = auto()
    GRAPHML = auto()
    PARQUET = auto()


_FILE_TYPE_BY_SUFFIX = (
    dict.fromkeys(IMAGE_SUFFIXES, _FileType.IMAGE)
    | dict.fromkeys((".txt", ".text", ".md", ".eml", ""), _FileType.TEXT)
    | dict.fromkeys(FASTA_SUFFIXES, _FileType.FASTA)
    | dict.fromkeys(EDGE_LIST_SUFFIXES, _FileType.EDGE_LIST)
    | dict.fromkeys(PARQUET_SUFFIXES, _FileType.PARQUET)
    | {".graphml": _FileType.GRAPHML}
)
_FORMAT_BY_FILE_TYPE = {_FileType.FASTA: FASTA, _FileType.EDGE_LIST: EDGE_LIST, _FileType.GRAPHML: GRAPHML}
_SYSTEM_FILE_NAMES = ("thumbs.db", "desktop.ini", "__macosx", "_success", "_metadata", "_common_metadata")
_SPLIT_NAMES = {"train", "training", "test", "testing", "val", "valid", "validation"}


def detect_directory(source: Source) -> bool:
    """Also detect a single image, which is a table of one row, so that it can be a query."""
    return source.is_directory or (source.suffix in IMAGE_SUFFIXES and source.path is not None)


def read_directory(source: Source, options: ReadOptions) -> pl.DataFrame | Iterator[RawBatch]:
    root = source.path
    if root is None or not detect_directory(source):
        raise InputError(
            f"{source.name} is not a directory, which format='folder' requires. Omit the format."
        )
    if not source.is_directory:
        return pl.DataFrame({"image": [str(root)]})
    if (root / "_delta_log").is_dir():  # Its Parquet files include deleted and replaced rows.
        raise InputError(
            f"{source.name} is a Delta Lake table, which nearkin does not read. Export the table as Parquet."
        )
    file_type, relative_paths = _select_files(root, source.name)
    labels = [path.parts[0] if len(path.parts) > 1 else None for path in relative_paths]
    are_splits = {str(label).lower() for label in labels} <= _SPLIT_NAMES
    if are_splits and (file_type is _FileType.PARQUET or any(len(path.parts) > 2 for path in relative_paths)):
        example = root / relative_paths[0].parts[0]
        raise InputError(f"{source.name} contains splits, not classes. Name one, such as {example}.")
    if file_type is _FileType.PARQUET:
        return read_parquet_directory(source, root, relative_paths)
    if file_type is _FileType.FASTA and not any(labels):  # One file per class.
        labels = [path.name.partition(".")[0] for path in relative_paths]
    metadata = pl.DataFrame({"id": [path.as_posix() for path in relative_paths], "label": labels})
    paths = [root / path for path in relative_paths]

    if file_type is _FileType.IMAGE:
        table = pl.DataFrame({"image": list(map(str, paths))})
    elif file_type is _FileType.TEXT:
        texts = [file.read_text() for file in _open_files(paths, source)]
        table = pl.DataFrame({"id": metadata["id"], "text": texts})
    else:
        format = _FORMAT_BY_FILE_TYPE[file_type]
        tables = [next(format.iter_batches(file, ReadOptions())).cells for file in _open_files(paths, source)]
        metadata = metadata[[index for index, table in enumerate(tables) for _ in range(table.height)]]
        table = pl.concat(tables, how="diagonal_relaxed")
        if "id" not in table.columns:
            table = table.insert_column(0, metadata["id"])
    return table.with_columns(metadata["label"]) if any(labels) else table


def _select_files(root: Path, source_name: str) -> tuple[_FileType, list[Path]]:
    """Return the most common file type and its files. If most are in subdirectories, only those."""
    all_paths = list(_iter_files(root, root, set()))
    paths_by_type = defaultdict(list)
    for path in all_paths:
        paths_by_type[_get_file_type(path)].append(path)

    def rank_file_type(file_type: _FileType | None) -> tuple[int, str]:
        weight = 2 if file_type is _FileType.IMAGE else 1  # Each image may have an annotation file.
        return weight * len(paths_by_type[file_type]), file_type or ""

    file_type = max(paths_by_type, key=rank_file_type, default=None)
    if file_type is None:
        raise InputError(
            f"{source_name} is a directory with no supported layout. Name a file in it, or give Parquet "
            "files, or one subdirectory of images, texts or graphs per class."
        )
    paths = paths_by_type[file_type]
    labeled_paths = [path for path in paths if len(path.parts) > 1]
    if file_type is not _FileType.PARQUET and 2 * len(labeled_paths) >= len(paths):
        paths = labeled_paths
    if skipped_paths := sorted(set(all_paths) - set(paths)):
        log_warning(
            f"Skipped {format_count(len(skipped_paths), 'file')} of another type or in no class of "
            f"{source_name}: {format_list(skipped_paths, max_count=3)}."
        )
    return file_type, paths


def _get_file_type(path: Path) -> _FileType | None:
    suffix = get_format_suffix(path.name)
    is_extension = suffix[1:].isalpha() and len(suffix) < 10  # In "message.0042", it is part of the name.
    return _FILE_TYPE_BY_SUFFIX.get(suffix if is_extension else "")


def _iter_files(root: Path, directory: Path, ancestors: set[str]) -> Iterator[Path]:
    """Yield the visible files, sorted and relative to `root`. Follow links, except to `ancestors`."""
    if (real_path := os.path.realpath(directory)) in ancestors:
        return
    try:
        entries = sorted(os.scandir(directory), key=lambda entry: entry.name)
    except OSError as error:
        raise InputError(f"Cannot read {directory}: {error.strerror}. Check its permissions.") from None
    relative_directory = directory.relative_to(root)
    for entry in entries:
        if entry.name.startswith(".") or entry.name.lower() in _SYSTEM_FILE_NAMES:
            continue
        if entry.name.encode(errors="replace").decode() != entry.name:
            raise InputError(f"The file name {entry.path!a} is not valid Unicode. Rename it.")
        if entry.is_dir():
            yield from _iter_files(root, directory / entry.name, ancestors | {real_path})
        elif entry.is_file() or not os.path.exists(entry):  # A broken link is reported when it is read.
            yield relative_directory / entry.name


def _open_files(paths: list[Path], directory: Source) -> Iterator[Source]:
    """Yield each file, and close it before the next."""
    with track_progress("Reading files", len(paths)) as advance:
        for path in paths:
            with directory.open_related(path) as file:
                check_not_unsupported(file)
                yield file
            advance(1)


DIRECTORY = Format("folder", detect_directory, read_directory)
