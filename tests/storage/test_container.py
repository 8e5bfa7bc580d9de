import io
import json
import math
import os
import pickle
import random
import zipfile
from dataclasses import dataclass, field
from datetime import date, datetime
from enum import StrEnum
from typing import NamedTuple

import numpy as np
import pytest

from nearkin.errors import InputError
from nearkin.storage import FORMAT_VERSION, load_object, open_atomic, register_saved_type, save_object
from nearkin.storage.archive import ALIGNMENT


@dataclass(frozen=True)
class Point:
    x: float
    cached: list = field(default_factory=list, init=False)


class Pair(NamedTuple):
    left: object
    right: object


class Color(StrEnum):
    RED = "red"


class Counter:
    def __init__(self, count):
        self.count = count

    def get_state(self):
        return {"twice": 2 * self.count}

    @classmethod
    def from_state(cls, state):
        return cls(state["twice"] // 2)


register_saved_type("test_point", Point)
register_saved_type("test_pair", Pair)
register_saved_type("test_color", Color)
register_saved_type("test_counter", Counter, fields=("twice",))


@pytest.fixture
def path(tmp_path):
    return tmp_path / "saved.nk"


def write_raw_archive(path, content, version=FORMAT_VERSION, **members):
    with zipfile.ZipFile(path, "w") as archive:
        archive.writestr("nearkin.json", json.dumps({"version": version, "content": content}))
        for name, body in members.items():
            archive.writestr(name, body)


@pytest.mark.parametrize(
    "value",
    [
        None,
        2**70,
        0.1,
        [math.inf, -math.inf, math.nan, -0.0],
        "naïve \ud800",
        (1, [2, (3,)], {}),
        {"$": "tuple", "value": [1]},
        {1: "a", (2, 3): None},
        b"\x00\xff",
        [date(2024, 2, 29), datetime(2024, 2, 29, 12, 30), np.datetime64("2024-02-29")],
        Pair(Point(1.5), Color.RED),
    ],
)
def test_save_and_load_any_supported_value_round_trips(path, value):
    save_object(path, value)
    assert repr(load_object(path)) == repr(value)


def test_save_class_with_get_state_round_trips(path):
    save_object(path, Counter(np.int64(21)))
    assert load_object(path).count == 21


@pytest.mark.parametrize("mmap", [False, True])
def test_load_arrays_returns_equal_aligned_writable_arrays(path, mmap):
    grid = np.arange(35.0).reshape(5, 7)
    arrays = [
        grid,
        grid.T,
        grid[::2, 1:],
        grid > 9,
        np.zeros((0, 3), "i1"),
        np.array(4),
        np.array(["a", "bc"]),
    ]
    save_object(path, arrays)
    before = path.read_bytes()
    loaded = load_object(path, mmap=mmap)
    for actual, expected in zip(loaded, arrays, strict=True):
        np.testing.assert_array_equal(actual, expected, strict=True)
        assert actual.size == 0 or actual.ctypes.data % ALIGNMENT == 0
    loaded[0][:] = 0
    assert path.read_bytes() == before


def test_save_object_array_round_trips(path):
    labels = np.array([["a", None], [1, 2.5]], dtype=object)
    save_object(path, labels)
    np.testing.assert_array_equal(load_object(path), labels, strict=True)


def test_save_shared_array_writes_one_member_that_numpy_reads(path):
    array = np.arange(1000)
    save_object(path, [array, array])
    first, second = load_object(path)
    assert first is second
    with np.load(path) as archive:
        assert archive.files == ["nearkin.json", "0"]
        np.testing.assert_array_equal(archive["0"], array)


def test_save_function_raises_and_keeps_old_file(path):
    save_object(path, "old")
    with pytest.raises(InputError, match="never code"):
        save_object(path, {"metric": lambda a, b: 0})
    assert load_object(path) == "old"


def test_load_any_corrupt_byte_raises_or_returns_same_values(path):
    save_object(path, {"values": np.arange(8.0), "k": 3})
    content = path.read_bytes()
    refused_count = 0
    for offset in range(len(content)):
        path.write_bytes(content[:offset] + bytes([content[offset] ^ 0x21]) + content[offset + 1 :])
        try:
            loaded = load_object(path)
        except InputError:
            refused_count += 1
        else:
            assert (loaded["values"].tolist(), loaded["k"]) == (list(range(8)), 3)
    assert refused_count > len(content) / 2


def test_load_random_document_raises_or_returns_plain_data(path):
    rng = random.Random(0)
    tags = [
        "float",
        "dict",
        "tuple",
        "bytes",
        "scalar",
        "objects",
        "array",
        "date",
        "test_pair",
        "index",
    ]

    def generate_content(depth):
        leaves = [None, 1, "0.npy", "nan", "os.system", [], {"shape": [10**12], "items": []}]
        if not depth:
            return rng.choice(leaves)
        inner = generate_content(depth - 1)
        return rng.choice([[inner], {"left": inner, "right": 1}, {"$": rng.choice(tags), "value": inner}])

    outcomes = set()
    for _ in range(300):
        write_raw_archive(
            path, generate_content(rng.randint(1, 4)), **{"0.npy": b"\x93NUMPY\x01\x00\x02\x00{}"}
        )
        try:
            outcomes.add(type(load_object(path)))
        except InputError:
            outcomes.add(InputError)
    assert {InputError, dict} <= outcomes <= {InputError, dict, list, tuple, float, Pair, np.ndarray}


def test_load_truncated_file_raises_incomplete(path):
    save_object(path, np.arange(100))
    path.write_bytes(path.read_bytes()[:-200])
    with pytest.raises(InputError, match="damaged or incomplete"):
        load_object(path)


@pytest.mark.parametrize("content", [b"", b"a,b\n1,2\n", pickle.dumps([1, 2]), b"PK\x05\x06" + bytes(18)])
def test_load_foreign_file_raises_not_a_model(path, content):
    path.write_bytes(content)
    with pytest.raises(InputError, match="not a nearkin model"):
        load_object(path)


def test_load_missing_file_or_directory_raises(tmp_path):
    for invalid_path in (tmp_path / "absent.nk", tmp_path):
        with pytest.raises(InputError, match="Cannot read"):
            load_object(invalid_path)


def test_load_newer_format_version_asks_for_upgrade(path):
    write_raw_archive(path, None, version=FORMAT_VERSION + 1)
    with pytest.raises(InputError, match=f"format version {FORMAT_VERSION + 1}.*Upgrade"):
        load_object(path)


@pytest.mark.parametrize(
    "tag", ["os.getcwd", "nearkin.storage:save_object", "__main__.Anything", "..os.Anything"]
)
def test_load_unregistered_tag_raises(path, tag):
    write_raw_archive(path, {"$": tag, "value": {}})
    with pytest.raises(InputError, match="does not know"):
        load_object(path)


def test_load_pickled_array_raises(path):
    pickled = io.BytesIO()
    np.save(pickled, np.array([{}], dtype=object))
    write_raw_archive(path, {"$": "array", "value": "a"}, a=pickled.getvalue())
    with pytest.raises(InputError, match="damaged"):
        load_object(path)


def test_open_atomic_interrupted_leaves_only_old_file(path):
    path.write_bytes(b"old")
    with pytest.raises(KeyboardInterrupt), open_atomic(path) as file:
        file.write(b"new")
        raise KeyboardInterrupt
    assert path.read_bytes() == b"old"
    assert list(path.parent.iterdir()) == [path]


@pytest.mark.skipif(os.name != "posix", reason="needs links and file modes")
def test_open_atomic_symlink_writes_target_and_keeps_mode(path):
    path.write_bytes(b"old")
    path.chmod(0o600)
    link = path.with_name("link")
    link.symlink_to(path)
    with open_atomic(link) as file:
        file.write(b"new")
    assert link.is_symlink()
    assert (path.read_bytes(), path.stat().st_mode & 0o777) == (b"new", 0o600)


def test_save_unwritable_path_raises(tmp_path):
    for invalid_path in (tmp_path / "absent" / "saved.nk", tmp_path):
        with pytest.raises(InputError, match="Cannot write"):
            save_object(invalid_path, 1)


@pytest.mark.parametrize(
    ("state", "message"),
    [
        ({"left": 1}, r"missing fields \['right'\]"),
        ({"left": 1, "right": 2, "up": 3}, r"unknown fields \['up'\]"),
    ],
)
def test_load_object_with_other_fields_raises_and_names_them(path, state, message):
    write_raw_archive(path, {"$": "test_pair", "value": state})
    with pytest.raises(InputError, match=message):
        load_object(path)


def test_save_class_that_differs_from_its_declaration_raises(path):
    class Renamed(NamedTuple):
        new_name: int

    register_saved_type("test_renamed", Renamed, fields=("old_name",))
    with pytest.raises(TypeError, match=r"new_name.*old_name"):
        save_object(path, Renamed(1))


def test_register_saved_type_with_used_tag_raises():
    with pytest.raises(InputError, match="already registered"):
        register_saved_type("index", Point)
