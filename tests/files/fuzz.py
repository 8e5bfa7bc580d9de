"""A seeded fuzz run over nearkin's parsers, in which only `InputError` may escape.

Run `python -m tests.files.fuzz`. It prints each distinct failure with its input. By default it runs
`QUICK_ROUND_COUNT` rounds; NEARKIN_FUZZ_SECONDS runs for that long instead, and NEARKIN_FUZZ_SEED changes the
inputs. The process aborts if one input exceeds `MAX_CASE_SECONDS`, or its memory `MAX_MEMORY_BYTES`.
"""

import faulthandler
import gzip
import io
import itertools
import logging
import os
import random
import resource
import sys
import tempfile
import time
import traceback
import zipfile
from functools import partial
from pathlib import Path

import numpy as np
import polars as pl

import nearkin as nk
from nearkin import files, prepare
from nearkin.columns import Schema
from nearkin.columns.overrides import parse_override
from nearkin.files.formats import registry
from nearkin.prepare.steps.registry import STEP_FACTORIES, resolve_step
from tests.files.formats.test_structured import FILES

QUICK_ROUND_COUNT = 6
MAX_CASE_SECONDS = 60
MAX_MEMORY_BYTES = 4 * 2**30  # of address space for data, which includes each thread's reserve

TEXT = 'Sales\n\nname,kg,day,fee\nfig,2.5,2024-01-31,"$1,200"\n'
TEXT += '"a ""b""",?,25/02/2024,12%\noak,3,,9:30\nTotal,5.5,,\n'
TEXT_SEEDS = {
    "a.csv": TEXT,
    "a.txt": '# a   b    c\n1.5   2    "x y"\n-3          z\n4e1   5    z\n',
    "a.arff": "@relation r\n@attribute a real\n@attribute 'b c' {x,'y z'}\n@attribute d date \"yyyy-MM\"\n"
    "@data\n1,x,2024-03,{5}\n?,'y z',? % remark\n{0 2,1 x}\n",
    "b.arff": "@relation r\n@attribute a relational\n@attribute t numeric\n@end a\n@attribute s string\n"
    "@data\n'1\\n2',007\n",
    "a.jsonl": '{"a": 1, "b": ["x"], "c": {"d": null}}\n{"a": 2.5, "b": [], "c": {"d": "e"}}\n',
    "a.json": '{"a":{"0":1,"1":2},"b":{"0":"x","1":null}}',
    "b.json": '{"columns":["a","b"],"index":[0,1],"data":[[1,"x"],[2,null]]}',
    "c.json": '{"schema":{"fields":[{"name":"a","type":"datetime"}],"primaryKey":["a"]},'
    '"data":[{"a":"2024-03-04T00:00:00.000"}]}',
    "a.fastq": "@r1\nACGT\n+\nIIII\n@r2\nGG\n+r2\n@I\n",
    "a.libsvm": "1 1:10 3:0.5\n-1 qid:2 2:1e3 # remark\n",
}
FRAGMENTS = [
    *(bytes([byte]) for byte in b"\"',;|\t\n\r #\\{}[]:-.e0\0\xff@>%^$"),
    *(b"\n\n", b"9" * 30, b"9" * 9, b"---", b"sep=;\n", b"null", b"\xff\xff\xff\x7f", "²٣é".encode()),
]
CELLS = [
    *(
        "1",
        "-2.5",
        "1,200.50",
        "$19K",
        "5 million",
        "12%",
        "(3)",
        "<3",
        "10.50 CR",
        "33.9°S",
        "1e308",
        "70 kg",
    ),
    *("2024-03-04", "25/02/2024", "13/01/35", "19560409", "4 March 2024", "2024/03/01 1:15:02 PM GMT+1"),
    *(
        "2024-03-04T05:06:07.8+02:00",
        "9:30 pm",
        "49:00:59",
        "[1, 2]",
        "[[1], [2]]",
        "{'a', 'b'}",
        "a;b",
        "true",
    ),
    *("48.1, 11.6", "ACGTACGTACGTACGT", "NA", "-9999"),
]
COLUMN_NAMES = ["a", "date_of_birth", "latitude", "duration", "price", "version", "tags", "^a$"]
RULES = ["kg >= 0", "kg < n", "tree in oak, elm", "day > 2024-01-01", "tree != oak", "n in 1, 2"]
KINDS = ["nominal", "ratio", "S<M<L", "ordinal:oak,elm", "day-first", "text", "set", "series", "location"]
METRICS = ["minkowski:p=3", "dtw:window=2", "euclidean:weights=1", "gower", "mahalanobis"]
STEP_PARAMETERS = ["", ":count=2", ":on=kg+n", ":keep=0.5", ":rules=kg>0,fill=true", ":most=3"]
READ_OPTIONS = {"separator": ";", "quote": "'", "encoding": "utf-16", "decimal": ",", "sheet": "1"}
TABLE = pl.DataFrame(
    {
        "kg": [1.5, 2, None, 7],
        "n": [1, 2, 2, 5],
        "tree": ["oak", "elm", "oak", None],
        "day": ["2024-03-04"] * 4,
    }
)


def build_seed_files(directory):
    """Return a valid file of each format, by its name."""
    seeds = {
        name: text.encode() if isinstance(text, str) else text for name, text in (FILES | TEXT_SEEDS).items()
    }
    seeds["utf16.csv"] = TEXT.replace(",", ";").encode("utf-16")
    seeds["a.csv.gz"] = gzip.compress(TEXT.encode(), mtime=0)
    seeds["a.fvecs"] = np.array([[2, 1, 2], [2, 3, 4]], "<i4").tobytes()
    seeds["a-idx2-ubyte"] = b"\0\0\x08\x02\0\0\0\x02\0\0\0\x02abcd"
    np.save(directory / "a.npy", np.eye(3))
    np.savez_compressed(directory / "a.npz", X=np.eye(3), y=np.arange(3))
    TABLE.write_ipc(directory / "a.arrow")
    for suffix in registry.collect_writers():
        files.write_table(TABLE, directory / f"written{suffix}")
    return seeds | {path.name: path.read_bytes() for path in sorted(directory.iterdir())}


def mutate_bytes(content, rng):
    content = bytearray(content)
    for _ in range(rng.randint(1, 3)):
        start = rng.randrange(len(content) + 1)
        end = start + rng.choice([0, 0, 1, 1, 1, 4, 40])
        replacements = [b"", rng.choice(FRAGMENTS), rng.randbytes(end - start), content[start:end] * 2]
        content[start:end] = rng.choice(replacements)
    return bytes(content[: rng.choice([len(content)] * 6 + [rng.randrange(len(content) + 1)])])


def mutate_text(text, rng):
    return text if rng.random() < 0.3 else mutate_bytes(text.encode(), rng).decode(errors="ignore")


def mutate_file(content, rng):
    """Usually mutate one member of an archive, so that its checksums still pass."""
    if not content.startswith(b"PK") or rng.random() < 0.2:
        return mutate_bytes(content, rng)
    with (
        zipfile.ZipFile(io.BytesIO(content)) as source,
        zipfile.ZipFile(buffer := io.BytesIO(), "w") as archive,
    ):
        names = source.namelist()
        mutated_name = rng.choices(names, [1 + 9 * ("worksheets/" in name) for name in names])[0]
        for name in names:
            archive.writestr(
                name, mutate_bytes(source.read(name), rng) if name == mutated_name else source.read(name)
            )
    return buffer.getvalue()


def read_content(path, content, **options):
    path.write_bytes(content)
    nk.read(path, **options)


def parse_column(name, cells, kind):
    Schema.describe_table({name: cells}, kind and {name: parse_override(kind)}).encode_matrix({name: cells})


def apply_step(specification):
    resolve_step(specification).fit_transform(TABLE, [0, 1, 0, 1])


def iter_cases(seeds, directory, rng):
    """Yield the calls of one round: every seed file, every registered format, cells, rules and options."""
    for name, content in seeds.items():
        yield partial(read_content, directory / name, mutate_file(content, rng))
    for format in registry._FORMATS:
        name = rng.choice(list(seeds))
        yield partial(read_content, directory / name, mutate_file(seeds[name], rng), format=format.name)
    for option, value in READ_OPTIONS.items():
        name = rng.choice(["a.csv", "a.txt", "written.xlsx"])
        yield partial(read_content, directory / name, seeds[name], **{option: mutate_text(value, rng)})
    for cell in CELLS:
        cells = [cell, *(mutate_text(cell, rng) for _ in range(4))]
        kind = mutate_text(rng.choice(KINDS), rng) if rng.random() < 0.3 else None
        yield partial(parse_column, rng.choice(COLUMN_NAMES), cells, kind)
    for rule in rng.sample(RULES, 3):
        yield partial(prepare.clean, TABLE, [mutate_text(rule, rng)])
    for metric in METRICS:
        yield partial(nk.distance, [1, 2], [3, 5], metric=mutate_text(metric, rng))
    for name in rng.sample(sorted(STEP_FACTORIES), 3):
        yield partial(apply_step, name + mutate_text(rng.choice(STEP_PARAMETERS), rng))


def find_failures(directory, rng, seconds):
    """Return the number of cases, and a description of the first failure at each line of nearkin."""
    seeds, failures, case_count, deadline = build_seed_files(directory), {}, 0, time.monotonic() + seconds
    for round_index in itertools.count():
        if round_index >= QUICK_ROUND_COUNT and time.monotonic() > deadline:
            break
        for case in iter_cases(seeds, directory, rng):
            case_count += 1
            faulthandler.dump_traceback_later(MAX_CASE_SECONDS, exit=True)
            try:
                case()
            except nk.InputError:
                pass
            except (Exception, pl.exceptions.PanicException) as error:
                frames = traceback.extract_tb(error.__traceback__)
                frame = [frames[0], *(frame for frame in frames if "nearkin" in Path(frame.filename).parts)][
                    -1
                ]
                description = f"{frame.filename}:{frame.lineno}: {error!r:.200}\n"
                description += f"    {case.args!r:.2000} {case.keywords}"
                failures.setdefault((frame.filename, frame.lineno), description)
    faulthandler.cancel_dump_traceback_later()
    return case_count, list(failures.values())


def main():
    if sys.platform == "linux":
        resource.setrlimit(resource.RLIMIT_DATA, (MAX_MEMORY_BYTES, MAX_MEMORY_BYTES))
    faulthandler.enable()
    logging.disable()
    rng = random.Random(os.environ.get("NEARKIN_FUZZ_SEED", "0"))
    with tempfile.TemporaryDirectory() as directory:
        case_count, failures = find_failures(
            Path(directory), rng, float(os.environ.get("NEARKIN_FUZZ_SECONDS", 0))
        )
    print(*failures, f"{case_count:,} cases, {len(failures)} failures", sep="\n")
    sys.exit(bool(failures))


if __name__ == "__main__":
    main()
