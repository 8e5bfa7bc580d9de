"""The formats of series, sequences, baskets, graphs and images."""

import contextlib
import gzip
import random
import struct

import networkx as nx
import numpy as np
import polars as pl
import pytest
from PIL import Image

import nearkin as nk

pytestmark = pytest.mark.usefixtures("small_jobs_in_numpy")

FUZZ_ROUND_COUNT = 25
SERIES_TEXT = " ".join(str(step * step % 7) for step in range(10))
TS = "#note\n@missing true\n@univariate false\n@classLabel true\n@data\n1,2,3:4,?,6:up\n7,8:9,0:down\n"
GRAPHML = """<?xml version="1.0"?>
<graphml><key id="a" for="node" attr.name="label"><default>C</default></key>
<key id="b" for="graph" attr.name="toxic"/>
<graph><data key="b">yes</data><node id="x"/><node id="y"><data key="a">O</data></node>
<edge source="y" target="x"/></graph>
<graph><data key="b">no</data></graph></graphml>"""
TU = {
    "T_A.txt": "1, 2\n2, 1\n4, 3\n",
    "T_graph_indicator.txt": "1\n1\n2\n2\n3\n",
    "T_node_labels.txt": "0\n1\n0\n0\n5\n",
    "T_graph_labels.txt": "1\n-1\n1\n",
}
FILES = {
    "a_TRAIN.txt": f"  1.0e+00  {SERIES_TEXT}\n -1.0e+00  {SERIES_TEXT} 9\n",
    "a.ts": TS,
    "a.fasta": ">s1 globin\nACGT\nacgt\n\n>s2\n>s3 kinase A\nTTTT\n",
    "a.csv": 'milk,bread,"figs, dried"\nbread\ntea,milk\nbread,tea,milk,jam\njam,tea\n',
    "a.dat": "1 5 9\n2\n5 9 11 12\n1 2\n",
    "a.txt": 'Well, it "came" late\nfine\nnull\nIt broke, sadly, at once\n',
    "a.edges": "graph,source,target,label\ng,a,b,x\nh,a,b,y\nh,b,c,y\nh,c,b,y\n",
    "a.graphml": GRAPHML,
    "a-images-idx3-ubyte": b"\0\0\x08\x03" + struct.pack(">3I", 2, 2, 3) + bytes(range(12)),
}


@pytest.fixture
def read_file(write_file):
    """A function that reads `content`, or else `FILES[name]`, from a file of that name."""

    def read_content(name, content=None, **options):
        return nk.read(write_file(FILES[name] if content is None else content, name), **options)

    return read_content


def write_directory(root, files):
    for name, content in files.items():
        (root / name).parent.mkdir(parents=True, exist_ok=True)
        (root / name).write_text(content)
    return root


def make_graph(nodes, sources, targets):
    return {"nodes": [*nodes], "sources": sources, "targets": targets, "edge_labels": [""] * len(sources)}


def test_read_ucr_and_ts_return_series_and_labels(read_file):
    table = read_file("a_TRAIN.txt")
    assert table["label"].to_list() == [1, -1]
    assert table["series"][1].to_list() == [*map(float, SERIES_TEXT.split()), 9]
    assert read_file("plain.txt", f"1 {SERIES_TEXT}\n2 {SERIES_TEXT}\n").width == 11
    table = read_file("a.ts")
    assert table["label"].to_list() == ["up", "down"]
    np.testing.assert_array_equal(table["series"][0].to_numpy(), [[1, 4], [2, np.nan], [3, 6]])
    timestamped = read_file(
        "b.ts",
        "@timeStamps true\n@targetLabel true\n@data\n(2020-01-01 10:00:00,5),(2020-01-02 10:00:00,6):0.5",
    )
    assert timestamped.rows() == [([5, 6], 0.5)]


def test_read_fasta_returns_id_description_and_sequence(read_file):
    assert read_file("a.fasta").rows() == [
        ("s1", "globin", "ACGTacgt"),
        ("s2", None, None),
        ("s3", "kinase A", "TTTT"),
    ]


def test_read_baskets_any_layout_returns_item_lists(read_file):
    baskets = read_file("a.csv")["items"].to_list()
    assert baskets[:3] == [["milk", "bread", "figs, dried"], ["bread"], ["tea", "milk"]]
    padded = "N1;N2;N3;N4\nmilk;bread;figs, dried;\nbread;;;\ntea;milk;;\nbread;tea;milk;jam\njam;tea;;\n"
    assert read_file("b.csv", padded)["items"].to_list() == baskets
    for preamble in ("sep=,\n", "items\n", "Till report,,\n,,\n"):
        assert read_file("c.csv", preamble + FILES["a.csv"] + ",,,\n")["items"].to_list() == baskets
    assert read_file("a.dat")["items"][2].to_list() == ["5", "9", "11", "12"]


def test_read_table_with_short_rows_is_not_baskets(read_file):
    assert read_file("t.csv", "name,pet,car\nann,cat\nbob,dog,audi\ncy\ndee,cat,fiat\n").columns == [
        "name",
        "pet",
        "car",
    ]


def test_read_edge_list_ignores_title_and_extra_columns(read_file):
    content = (
        "Survey\n\n" + FILES["a.edges"].replace("\n", ",note\n").replace("a,b,x", '"a, z",b,x') + ",,,\n"
    )
    assert read_file("a.csv", content).equals(read_file("a.edges"))


def test_read_lines_keeps_each_line_verbatim(read_file):
    assert read_file("a.txt")["line"].to_list() == FILES["a.txt"].splitlines()


def test_read_graph_formats_return_expected_graphs(read_file, tmp_path):
    expected = [
        (make_graph("01", [0], [1]), 1),
        (make_graph("00", [1], [0]), -1),
        (make_graph("5", [], []), 1),
    ]
    assert nk.read(write_directory(tmp_path / "T", TU)).rows() == expected
    assert read_file("a.graphml").rows() == [
        (make_graph("CO", [1], [0]), "yes"),
        (make_graph("", [], []), "no"),
    ]
    assert read_file("a.edges").rows() == [
        ("g", make_graph([""] * 2, [0], [1]), "x"),
        ("h", make_graph([""] * 3, [0, 1], [1, 2]), "y"),
    ]


@pytest.mark.parametrize(
    ("write", "name"), [(nx.write_graphml, "g.graphml"), (nx.write_edgelist, "g.edgelist")]
)
def test_read_networkx_output_equals_original_graph(write, name, tmp_path):
    graph = nx.gnm_random_graph(9, 25, seed=0)
    nx.set_edge_attributes(graph, {edge: "ab"[sum(edge) % 2] for edge in graph.edges}, "label")
    write(graph, tmp_path / name)
    assert nk.distance(nk.read(tmp_path / name)["graph"][0], graph, nk.KHop(distance="manhattan")) == 0


def test_read_idx_adds_labels_from_matching_file(read_file, tmp_path):
    (tmp_path / "a-labels-idx1-ubyte.gz").write_bytes(gzip.compress(b"\0\0\x08\x01\0\0\0\x02\x07\x03"))
    table = read_file("a-images-idx3-ubyte")
    assert table["label"].to_list() == [7, 3]
    np.testing.assert_array_equal(table["image"].to_numpy(), np.arange(12).reshape(2, 2, 3))


def test_read_numpy_stack_is_one_column(tmp_path):
    np.savez(tmp_path / "a.npz", x=np.zeros((3, 8, 8), np.uint8), y=np.arange(3))
    assert nk.read(tmp_path / "a.npz").schema == {"x": pl.Array(pl.UInt8, (8, 8)), "y": pl.Int64}


def test_read_directory_labels_files_by_subdirectory(tmp_path, caplog):
    files = {
        "pos/1.txt": "good",
        "pos/old/2.txt": "fine",
        "neg/10": "bad",
        "neg/.DS_Store": "",
        "README.md": "hi",
    }
    (write_directory(tmp_path, files) / "pos" / "loop").symlink_to(tmp_path)
    assert nk.read(tmp_path).rows() == [
        ("neg/10", "bad", "neg"),
        ("pos/1.txt", "good", "pos"),
        ("pos/old/2.txt", "fine", "pos"),
    ]
    assert "README.md" in caplog.text


def test_read_directory_of_splits_raises(tmp_path):
    with pytest.raises(nk.InputError, match="splits, not classes"):
        nk.read(write_directory(tmp_path, {"train/a/1.txt": "x", "test/a/1.txt": "y"}))


def test_read_image_paths_are_relative_to_table(read_file, tmp_path):
    (tmp_path / "set" / "img").mkdir(parents=True)
    for name, level in (("dark", 0), ("grey", 30000), ("light", 65535)):
        Image.fromarray(np.full((4, 4), level, np.uint16)).save(tmp_path / "set" / "img" / f"{name}.png")
    table = read_file("set/t.csv", "photo\nimg/dark.png\nimg\\grey.png\nimg/light.png\n")
    assert nk.neighbors(table, k=2)["distance"][:2].to_list() == [4 * 117, 4 * 255]
    (tmp_path / "set" / "img" / "grey.png").write_bytes(b"not one")
    with pytest.raises(nk.InputError, match=r"grey\.png.*not an image"):
        nk.neighbors(table)


@pytest.mark.parametrize(
    ("name", "content", "message"),
    [
        ("a_TRAIN.txt", f"1 {SERIES_TEXT}\n" * 30 + "\n2 3 x4 5\n", "Line 32 of .*'x4'"),
        ("a.ts", TS + "1,2:up\n", "Line 8 of .*2 channels"),
        ("a.ts", TS + "1,2:3:up\n", "Line 8 of .*different lengths"),
        ("a.ts", TS.replace("@data\n", ""), "no @data"),
        ("a.fasta", "ACGT\n>a\nAC\n", "Line 1 of .*before any name"),
        ("a.fasta", ">a\nAC\nA7C\n", "Line 3 of "),
        ("a.edges", "# note\n1 2\n3\n", "Line 3 of .*both of its endpoints"),
        ("a.graphml", GRAPHML.replace('target="x"', 'target="z"'), "Line 5 of .*unknown node"),
        ("a.graphml", GRAPHML.replace("</node>", ""), "Line 5 of .*not valid XML"),
        ("a.graphml", '<!DOCTYPE g [<!ENTITY a "b">]><graphml>&a;</graphml>', "Line 1 of .*entity"),
        (
            "a-images-idx3-ubyte",
            FILES["a-images-idx3-ubyte"][:-1],
            "declares 2 × 2 × 3 values, but contains 11",
        ),
    ],
)
def test_read_malformed_record_raises_with_line_number(read_file, name, content, message):
    with pytest.raises(nk.InputError, match=message):
        read_file(name, content)


@pytest.mark.parametrize(
    ("name", "content", "message"),
    [
        ("T_A.txt", "1, 2\n1, 9\n", "Line 2 of .*T_A.txt is not two nodes"),
        ("T_A.txt", "1, 3\n", "Line 1 of .*different graphs"),
        ("T_graph_labels.txt", "1\n", "T_graph_labels.txt has 1 line for 3 graphs"),
    ],
)
def test_read_malformed_tu_directory_raises_with_cause(tmp_path, name, content, message):
    with pytest.raises(nk.InputError, match=message):
        nk.read(write_directory(tmp_path, TU | {name: content}))


@pytest.mark.parametrize("name", [name for name, content in FILES.items() if isinstance(content, str)])
@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16"])
def test_read_windows_encoding_and_newlines_give_same_table(read_file, name, encoding):
    assert read_file(name, (FILES[name] + "\n").replace("\n", "\r\n").encode(encoding)).equals(
        read_file(name)
    )


def corrupt_bytes(content, rng):
    content = bytearray(content.encode() if isinstance(content, str) else content)
    for _ in range(rng.randint(1, 3)):
        start = rng.randrange(len(content) + 1)
        fragment = rng.choice(
            [b"", b"\n", b",", b":", b">", b'"', b" ", b"9" * 20, b"inf", b"-", b"\xff", b"@"]
        )
        content[start : start + rng.choice([0, 1, 5, 1000])] = fragment
    return bytes(content)


@pytest.mark.parametrize("name", [*FILES, *TU])
def test_read_corrupt_file_returns_table_or_raises_input_error(read_file, name, tmp_path):
    rng, outcomes, format = random.Random(name), [], "baskets" if name == "a.csv" else None
    for _ in range(FUZZ_ROUND_COUNT):
        with contextlib.suppress(nk.InputError):
            if name in TU:
                (write_directory(tmp_path, TU) / name).write_bytes(corrupt_bytes(TU[name], rng))
            outcomes.append(
                nk.read(tmp_path)
                if name in TU
                else read_file(name, corrupt_bytes(FILES[name], rng), format=format)
            )
    assert all(table.width for table in outcomes)


def test_read_public_data_has_documented_size(data):
    row_counts = {
        "transactions/groceries.csv": 9835,
        "graphs/PTC_MR": 344,
        "timeseries/ItalyPowerDemand_TEST.ts": 1029,
    }
    assert {name: len(nk.read(data / name)) for name in row_counts} == row_counts
    assert nk.read(data / "transactions/groceries.csv")["items"].explode().n_unique() == 169
    assert nk.read(data / "graphs/MUTAG")["graph"].struct.field("nodes").list.len().sum() == 3371


def test_read_graphml_nested_graph_and_foreign_markup_give_one_graph(read_file):
    content = """<graphml xmlns="http://graphml.graphdrawing.org/xmlns" xmlns:y="urn:y">
    <key id="a" for="all" attr.name="Type"/><key id="g" for="node"/>
    <graph><node id="x"><data key="a">C</data><data key="g"><y:Shape>box</y:Shape></data>
    <graph><node id="y"><data key="a">O</data></node></graph></node><edge source="x" target="y"/></graph>
    </graphml>"""
    assert read_file("a.graphml", content).rows() == [(make_graph("CO", [0], [1]),)]
