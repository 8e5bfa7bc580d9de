"""Formats that are recognized only to be refused by name, so that they are never read as text."""

import io
import re

from nearkin.errors import InputError
from nearkin.files.source import Source
from nearkin.storage.archive import has_archive_signature

_EXPORT = "Export the table as CSV or Parquet."
_EXTRACT = "Extract it first."
_DECOMPRESS = "Decompress it first, or compress it with gzip."
_RENAME = "Give it an image's file extension."

# A pattern for the first bytes, the format's name, and the advice.
_SIGNATURES = (
    (rb"MATLAB \d\.\d MAT-file", "a MATLAB file", _EXPORT),
    (rb"\x89HDF\r\n", "an HDF5 file", _EXPORT),
    (rb"CDF[\x01\x02\x05]", "a NetCDF file", _EXPORT),
    (rb"SQLite format 3\0", "an SQLite database", _EXPORT),
    (rb".{8}DUCK.\0\0\0", "a DuckDB database", _EXPORT),
    (rb"\0\x01\0\0Standard (?:Jet|ACE) DB", "an Access database", _EXPORT),
    (
        rb"\x80[\x02-\x05]|\((?:dp|lp)\d\n|c(?:copy_?reg|numpy|pandas)[\w.]*\n\w+\np\d\n",
        "a Python pickle",
        _EXPORT,
    ),
    (rb"\$FL[23]@\(#\)", "an SPSS file", _EXPORT),
    (rb"<stata_dta>|[\x66-\x73][\x01\x02]\x01[\0\x01]", "a Stata file", _EXPORT),
    (rb"\0{12}\xc2\xea\x81\x60|HEADER RECORD\*{7}", "a SAS file", _EXPORT),
    (rb"RD[ABX][23]\n[ABX]\n|X\n\0\0\0[\x02\x03]", "an R data file", _EXPORT),
    (rb"ORC[\0-\x08\x0b\x0c\x0e-\x1f]|ORC\n[\0-\x08]", "an ORC file", _EXPORT),
    (rb"Obj\x01", "an Avro file", _EXPORT),
    (rb"FEA1\0", "a Feather version 1 file", _EXPORT),
    (rb'.{4}\0{4}\{"', "a safetensors file", _EXPORT),
    (rb"%%MatrixMarket", "a Matrix Market file", _EXPORT),
    (rb"%PDF-\d", "a PDF document", _EXPORT),
    (rb"\{\\rtf\d", "an RTF document", _EXPORT),
    (rb"(?i:(?:\xef\xbb\xbf)?\s*(?:<!doctype html|<html[\s>]))", "an HTML document", _EXPORT),
    (rb"(?:\xef\xbb\xbf)?\s*<\?xml\s(?!.*<graphml)", "an XML document", _EXPORT),
    (rb"PK(?:\x03\x04|\x05\x06)", "a zip archive", _EXTRACT),
    (rb".{257}ustar(?:\x0000|  \0)", "a tar archive", _EXTRACT),
    (rb"7z\xbc\xaf\x27\x1c", "a 7-Zip archive", _EXTRACT),
    (rb"Rar!\x1a\x07", "a RAR archive", _EXTRACT),
    (rb"\xfd7zXZ\0", "an xz file", _DECOMPRESS),
    (rb"\x28\xb5\x2f\xfd", "a zstd file", _DECOMPRESS),
    (rb"BZh[1-9]1AY&SY", "a bzip2 file", _DECOMPRESS),
    (rb"\x04\x22\x4d\x18", "an LZ4 file", _DECOMPRESS),
    (rb"\x1f\x8b", "a gzip file inside a gzip file", _EXTRACT),
    (rb"\x89PNG\r\n", "a PNG image", _RENAME),
    (rb"\xff\xd8\xff", "a JPEG image", _RENAME),
    (rb".{4}ftyp(?:hei[cx]|mif1)", "a HEIF image", "Convert it to JPEG or PNG."),
    (rb"RIFF.{4}WAVE", "a WAV audio file", "Save its samples with numpy.save."),
)
# One group for each signature. `re` compiles it on first use.
_PATTERN = b"(?s)" + b"|".join(b"(%b)" % pattern for pattern, _, _ in _SIGNATURES)


def check_not_model_file(source: Source) -> None:
    if has_archive_signature(io.BytesIO(source.head)):
        raise InputError(
            f"{source.name} is a nearkin model or index, not a table. Give it as the MODEL of `nearkin "
            "predict`, or open it with nk.load."
        )


def check_not_unsupported(source: Source) -> None:
    if (match := re.match(_PATTERN, source.head)) and match.lastindex:
        _, description, advice = _SIGNATURES[match.lastindex - 1]
        raise InputError(f"{source.name} is {description}, which nearkin does not read. {advice}")
