"""The registered formats, and the choice of one for a source."""

from nearkin.errors import InputError
from nearkin.files.formats.aligned import ALIGNED
from nearkin.files.formats.arff import ARFF
from nearkin.files.formats.arrow import ARROW
from nearkin.files.formats.base import Format, TableWriter
from nearkin.files.formats.baskets import BASKETS
from nearkin.files.formats.delimited import DELIMITED
from nearkin.files.formats.directory import DIRECTORY
from nearkin.files.formats.edge_list import EDGE_LIST
from nearkin.files.formats.excel import EXCEL
from nearkin.files.formats.fasta import FASTA
from nearkin.files.formats.fastq import FASTQ
from nearkin.files.formats.graphml import GRAPHML
from nearkin.files.formats.idx import IDX
from nearkin.files.formats.jsonl import JSON_LINES
from nearkin.files.formats.libsvm import LIBSVM
from nearkin.files.formats.lines import LINES
from nearkin.files.formats.npy import NUMPY
from nearkin.files.formats.parquet import PARQUET
from nearkin.files.formats.ts import TS
from nearkin.files.formats.tu import TU
from nearkin.files.formats.ucr import UCR
from nearkin.files.formats.unsupported import check_not_model_file, check_not_unsupported
from nearkin.files.formats.vecs import VECS_FORMATS
from nearkin.files.options import ReadOptions
from nearkin.files.source import Source
from nearkin.formatting import format_list

# In the order of detection: the formats with a reliable signature come first.
_FORMATS = [
    PARQUET,
    ARROW,
    *VECS_FORMATS,
    NUMPY,
    EXCEL,
    ARFF,
    JSON_LINES,
    TU,
    DIRECTORY,
    IDX,
    GRAPHML,
    EDGE_LIST,
    FASTQ,
    FASTA,
    LIBSVM,
    TS,
    UCR,
    BASKETS,
    LINES,
    ALIGNED,
    DELIMITED,  # Accepts every source.
]


def register_format(format: Format) -> None:
    """Add a file format. It is tried before those that are already registered.

    Parameters
    ----------
    format : Format
        Its name must not be registered yet.
    """
    if not isinstance(format, Format):
        raise InputError(f"`format` must be a nearkin.files.Format; got a {type(format).__name__}.")
    if any(registered.name == format.name for registered in _FORMATS):
        raise InputError(
            f"A format named {format.name!r} is already registered. Choose another name, or call "
            "unregister_format first."
        )
    _FORMATS.insert(0, format)


def unregister_format(name: str) -> None:
    """Remove a file format.

    Parameters
    ----------
    name : str
        The name of a registered format.
    """
    _FORMATS.remove(get_format(name))


def get_format(name: str) -> Format:
    formats = {format.name: format for format in _FORMATS}
    if name not in formats:
        choices = format_list(sorted(formats), "or", max_count=len(formats))
        raise InputError(f"`format` must be {choices}; got {name!r}.")
    return formats[name]


def detect_format(source: Source, options: ReadOptions) -> Format:
    """Return the format that `options` select, or else the first one that detects `source`."""
    check_not_model_file(source)
    if options.format is not None:
        return get_format(options.format)
    format = next((format for format in _FORMATS if format.detect(source)), DELIMITED)
    if format.is_text:
        check_not_unsupported(source)
    if options.separator is not None and format.is_text and not source.is_directory:
        return ALIGNED if options.separator == " " else DELIMITED
    return format


def collect_writers() -> dict[str, TableWriter]:
    """Return the writer for each file extension. The format that was registered last takes precedence."""
    return {suffix: writer for format in reversed(_FORMATS) for suffix, writer in format.writers.items()}
