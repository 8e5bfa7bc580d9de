"""Dialect, header and footer detection, on delimited and aligned text as users and programs save it."""

import gzip

import pytest

import nearkin as nk

CLEAN_CSV = "name,kg,count\nfig,2.5,3\npear,0.75,12\nplum,1.25,7\nkiwi,4.5,1\nlime,3.25,9\n"
EXPECTED_COLUMNS = {
    "name": ["fig", "pear", "plum", "kiwi", "lime"],
    "kg": [2.5, 0.75, 1.25, 4.5, 3.25],
    "count": [3, 12, 7, 1, 9],
}
HEADER, *BODY_LINES = CLEAN_CSV.splitlines()
BODY = "\n".join(BODY_LINES) + "\n"


def format_rows(format_row):
    return "".join(format_row(line.split(",")) + "\n" for line in CLEAN_CSV.splitlines())


EQUIVALENT_FILES = {
    "no final newline": CLEAN_CSV.rstrip(),
    "CRLF": CLEAN_CSV.replace("\n", "\r\n"),
    "CR": CLEAN_CSV.replace("\n", "\r"),
    "CR CR LF": CLEAN_CSV.replace("\n", "\r\r\n"),
    "tildes": CLEAN_CSV.replace(",", "~"),
    "tabs": CLEAN_CSV.replace(",", "\t"),
    "bars": CLEAN_CSV.replace(",", "|"),
    "semicolons": CLEAN_CSV.replace(",", ";"),
    "decimal commas": CLEAN_CSV.replace(",", ";").replace(".", ","),
    "tabs and decimal commas": CLEAN_CSV.replace(",", "\t").replace(".", ","),
    "quoted decimal commas": format_rows(lambda cells: ",".join(f'"{c.replace(".", ",")}"' for c in cells)),
    "single quotes": format_rows(lambda cells: ",".join(f"'{cell}'" for cell in cells)),
    "space after commas": CLEAN_CSV.replace(",", ", "),
    "space before quotes": format_rows(lambda cells: ", ".join(f'"{cell}"' for cell in cells)),
    "padded cells": format_rows(lambda cells: ",".join(f"{cell:>8}" for cell in cells)),
    "single spaces": CLEAN_CSV.replace(",", " "),
    "aligned": format_rows(lambda cells: "".join(f"{cell:>8}" for cell in cells)),
    "aligned under a comment character": "# " + CLEAN_CSV.replace(",", "   "),
    "Markdown": format_rows(lambda cells: f"| {' | '.join(cells)} |").replace("\n", "\n|---|--:|---|\n", 1),
    "psql": CLEAN_CSV.replace(",", " | ").replace("\n", "\n-----+----+-----\n", 1) + "(5 rows)\n",
    "sqlcmd": f"{HEADER}\n----,---,-----\n{BODY}\n(5 rows affected)\n",
    "fenced": f"```csv\n{CLEAN_CSV}```\n",
    "trailing commas": CLEAN_CSV.replace("\n", ",\n"),
    "trailing commas on the rows": HEADER + "\n" + BODY.replace("\n", ",\n"),
    "trailing comma on the header": f"{HEADER},\n{BODY}",
    "margins": ",,,,\n" + format_rows(lambda cells: f",{','.join(cells)},"),
    "byte-order mark": "\ufeff" + CLEAN_CSV,
    "sep line": "sep=;\n" + CLEAN_CSV.replace(",", ";"),
    "UTF-16": CLEAN_CSV.replace(",", "\t").encode("utf-16"),
    "UTF-16, big-endian": ("\ufeff" + CLEAN_CSV).encode("utf-16-be"),
    "gzip": gzip.compress(CLEAN_CSV.encode()),
    "NUL padding": CLEAN_CSV.replace("fig", "fig\0\0"),
    "DOS end-of-file byte": CLEAN_CSV + "\x1a",
    "title": "Fruit sold\n" + CLEAN_CSV,
    "padded title": "Fruit sold,,\n\n" + CLEAN_CSV,
    "padded title and row": "Fruit sold,,\n,,\n" + CLEAN_CSV,
    "title with a comma": "Fruit sold, by weight\n" + CLEAN_CSV,
    "title with commas, above semicolons": "Fruit, nuts, and more\n" + CLEAN_CSV.replace(",", ";"),
    "keys and values above": "Shop:,Central,\nDate:,2024-01-31,\n,,\n" + CLEAN_CSV,
    "comments": "# made by hand\n# kg, count, and more, and more\n" + CLEAN_CSV,
    "comment among the rows": CLEAN_CSV.replace("plum", "# checked\nplum"),
    "header as a comment": "#" + CLEAN_CSV,
    "group headings": f",Amounts,\n{CLEAN_CSV}",
    "units": f"{HEADER}\n,kg,pieces\n{BODY}",
    "one unit": f"{HEADER}\n,(kg),\n{BODY}",
    "survey questions": f"{HEADER}\nWhich fruit?,How heavy?,How many?\n{{id1}},{{id2}},{{id3}}\n{BODY}",
    "empty lines": "\n\n" + CLEAN_CSV.replace("\n", "\n\n"),
    "empty rows": CLEAN_CSV.replace("plum", ",,\nplum") + ",,\n,,\n",
    "repeated header": CLEAN_CSV.replace("plum", HEADER + "\nplum"),
    "total": CLEAN_CSV + "Total,12.25,32\n",
    "total in any language": CLEAN_CSV + "Yhteensä,12.25,32\n",
    "total with no label": CLEAN_CSV + ",12.25,32\n",
    "total and source": CLEAN_CSV + "Total:,,32\n\nSource: the till\n",
    "padded footnote": CLEAN_CSV + "Source: the till,,\n",
    "footnote": CLEAN_CSV + "Printed on Monday\n",
}


@pytest.mark.parametrize("content", EQUIVALENT_FILES.values(), ids=EQUIVALENT_FILES)
def test_read_any_layout_returns_same_table(read_columns, content):
    assert read_columns(content) == EXPECTED_COLUMNS


MISLEADING_FILES = {
    "BOM, sep line, CRLF and decimal commas": (
        "\ufeffsep=;\r\nkg;kind\r\n2,5;fig\r\n",
        {"kg": [2.5], "kind": ["fig"]},
    ),
    "no header": ("1,fig\n2,oak\n", {"x0": [1, 2], "x1": ["fig", "oak"]}),
    "no header, missing values first": (
        "?,fig\n2,oak\n3,fig\n",
        {"x0": [None, 2, 3], "x1": ["fig", "oak", "fig"]},
    ),
    "no header, words only": ("a,x\nb,y\na,y\nb,x\n", {"x0": list("abab"), "x1": list("xyyx")}),
    "words only": ("from,to\nRome,Oslo\nLima,Bern\n", {"from": ["Rome", "Lima"], "to": ["Oslo", "Bern"]}),
    "header only": ("a,b\n", {"a": [], "b": []}),
    "one row of numbers": ("1.5,2\n", {"x0": [1.5], "x1": [2]}),
    "years as names": (
        "land,2020,2021\nPeru,1.5,2.5\nMali,3.5,4.5\n",
        {"land": ["Peru", "Mali"], "2020": [1.5, 3.5], "2021": [2.5, 4.5]},
    ),
    "numbered columns": ("0,1,2\n0.5,0.1,7\n0.2,0.3,8\n", {"0": [0.5, 0.2], "1": [0.1, 0.3], "2": [7, 8]}),
    "columns numbered from 1": ("1,2,3\n0.5,0.6,0.7\n", {"1": [0.5], "2": [0.6], "3": [0.7]}),
    "a first row of consecutive integers": ("1,2,3\n4,5,6\n", {"x0": [1, 4], "x1": [2, 5], "x2": [3, 6]}),
    "names that start with digits": ("2B,100m\n4,10.5\n", {"2B": [4], "100m": [10.5]}),
    "years above similar numbers": (
        "land,2020\nPeru,750\nMali,4100\n",
        {"land": ["Peru", "Mali"], "2020": [750, 4100]},
    ),
    "dates as names": ("shop,2024-01-31\nA,7\nB,9\n", {"shop": ["A", "B"], "2024-01-31": [7, 9]}),
    "names that are also levels": (
        "wed,ill,age\nwed,ill,30\nno,no,40\n",
        {"wed": ["wed", "no"], "ill": ["ill", "no"], "age": [30, 40]},
    ),
    "runs of tabs": ("1.5\t2\n3.5\t\t4\n5.5\t6\n", {"x0": [1.5, 3.5, 5.5], "x1": [2, 4, 6]}),
    "pandas index": (",a\n0,1.5\n1,2.5\n", {"Unnamed: 0": [0, 1], "a": [1.5, 2.5]}),
    "R's write.csv": ('"","a"\n"1",NA\n"2",5\n', {"Unnamed: 0": [1, 2], "a": [None, 5]}),
    "R's write.table": (
        '"a" "b"\n"1" 5 "x y"\n"2" 6 "z"\n"3" 7 "z"\n',
        {"Unnamed: 0": [1, 2, 3], "a": [5, 6, 7], "b": ["x y", "z", "z"]},
    ),
    "shared and blank names": ("a,a,,b\n1,2,3,4\n", {"a": [1], "a_2": [2], "x2": [3], "b": [4]}),
    "names like patterns": ("*,^a.*$\nx,1\ny,2\n", {"*": ["x", "y"], "^a.*$": [1, 2]}),
    "a name on two lines": ('"net\nkg",b\n1,2\n', {"net kg": [1], "b": [2]}),
    "a name that starts with #": ("# of legs,b\n4,2\n", {"# of legs": [4], "b": [2]}),
    "quoted newlines": ('a,b\n1,"x\r\n\r\ny, ""z"""\n2,w\n', {"a": [1, 2], "b": ['x\r\n\r\ny, "z"', "w"]}),
    "escaped quotes": ('a,b\n1,"say \\"hi\\", ok"\n2,"w"\n', {"a": [1, 2], "b": ['say "hi", ok', "w"]}),
    "escaped single quotes": ("a,b\n1,'it\\'s, ok'\n2,'w'\n", {"a": [1, 2], "b": ["it's, ok", "w"]}),
    "a backslash before a closing quote": ('a,b\n1,"C:\\"\n2,"w"\n', {"a": [1, 2], "b": ["C:\\", "w"]}),
    "stray quotes between tabs": (
        'a\tb\n1\t"oak\n2\telm\n3\tash"\n4\t"fir" tree\n',
        {"a": [1, 2, 3, 4], "b": ['"oak', "elm", 'ash"', '"fir" tree']},
    ),
    "a first cell like a zlib header": ("a,b\nx^2,1\ny,2\n", {"a": ["x^2", "y"], "b": [1, 2]}),
    "a short first row": ("a,b,c\n1,2\n3,4,5\n6,7,8\n", {"a": [1, 3, 6], "b": [2, 4, 7], "c": [None, 5, 8]}),
    "inches": (
        'a,b\n1,a 5" nail\n2,bolt\n3,a 7" nail\n',
        {"a": [1, 2, 3], "b": ['a 5" nail', "bolt", 'a 7" nail']},
    ),
    "an unclosed quote": ('a,b\n1,"oak\n2,elm\n3,ash\n', {"a": [1, 2, 3], "b": ['"oak', "elm", "ash"]}),
    "apostrophes": ("a,b\n1,'tis so\n2,dogs'\n", {"a": [1, 2], "b": ["'tis so", "dogs'"]}),
    "short rows": ("a,b,c\n1,2,3\n4,5\n6,7,8\n", {"a": [1, 4, 6], "b": [2, 5, 7], "c": [3, None, 8]}),
    "a last row of missing values": (
        "a,b,c\nx,1,2\ny,3,4\nz,,\n",
        {"a": list("xyz"), "b": [1, 3, None], "c": [2, 4, None]},
    ),
    "a first row of missing values": (
        "a,b,c\nx,,\ny,3,4\nz,5,6\n",
        {"a": list("xyz"), "b": [None, 3, 5], "c": [None, 4, 6]},
    ),
    "an invalid cell in the first row": (
        "a,b\nx,oops\ny,3\nz,5\nw,6\n",
        {"a": list("xyzw"), "b": [None, 3, 5, 6]},
    ),
    "a level called Average": (
        "a,b\nGood,1\nPoor,5\nAverage,3\n",
        {"a": ["Good", "Poor", "Average"], "b": [1, 5, 3]},
    ),
    "hex colors": ("c,n\n#ff0000,1\n#00ff00,2\n", {"c": ["#ff0000", "#00ff00"], "n": [1, 2]}),
    "one column": ("kg\n1.5\n2\n", {"kg": [1.5, 2.0]}),
    "one column, no header": ("1.5\n2\n", {"x0": [1.5, 2.0]}),
    "one column, decimal commas": ("kg\n1,5\n2,25\n3\n", {"kg": [1.5, 2.25, 3.0]}),
    "one column of names": ("city\nNew York\nOslo\nSan Jose\n", {"city": ["New York", "Oslo", "San Jose"]}),
    "one column of full names": (
        "full name\nAnn Lee\nBo Wu\nCy Ng\n",
        {"full name": ["Ann Lee", "Bo Wu", "Cy Ng"]},
    ),
    "one column of prose": (
        "note\nfine, thanks\nall well\nno\nlate again\n",
        {"note": ["fine, thanks", "all well", "no", "late again"]},
    ),
    "lists within cells": ("a,tags\n1,x;y;z\n2,x;w;v\n", {"a": [1, 2], "tags": ["x;y;z", "x;w;v"]}),
    "commas within cells": (
        "who;kg\nLee, Ann;1,5\nWu, Bo;2,5\n",
        {"who": ["Lee, Ann", "Wu, Bo"], "kg": [1.5, 2.5]},
    ),
    "aligned numbers": (
        "  1.0e+00  -2.5e-01\n -1.0e+00   3.0e+00\n",
        {"x0": [1.0, -1.0], "x1": [-0.25, 3.0]},
    ),
    "aligned phrases": (
        "city       kg\nNew York   1.5\nOslo       2.5\n",
        {"city": ["New York", "Oslo"], "kg": [1.5, 2.5]},
    ),
    "aligned with blanks": (
        "a    b    c\n1    2    3\n4         6\n7    8    9\n",
        {"a": [1, 4, 7], "b": [2, None, 8], "c": [3, 6, 9]},
    ),
    "spaces and tabs": (
        '18.0   8   307.0\t"ford torino"\n15.0   6   350.0\t"amc rebel"\n',
        {"x0": [18.0, 15.0], "x1": [8, 6], "x2": [307.0, 350.0], "x3": ["ford torino", "amc rebel"]},
    ),
    "Windows-1252": ("café,€\nnaïve,1\nZoë,2\n".encode("cp1252"), {"café": ["naïve", "Zoë"], "€": [1, 2]}),
    "symbols in UTF-8": ("a,b\n½,€\n×,™\n", {"a": ["½", "×"], "b": ["€", "™"]}),
    "other scripts": ("名前,вес\n桜,1\nлиц,2\n", {"名前": ["桜", "лиц"], "вес": [1, 2]}),
}


@pytest.mark.parametrize(("content", "expected"), MISLEADING_FILES.values(), ids=MISLEADING_FILES)
def test_read_misleading_table_returns_expected_columns(read_columns, content, expected):
    assert read_columns(content) == expected


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ("", "is empty"),
        ("\n \n", "is empty"),
        ("a,b\n1,2\n3,4,5\n6,7\n", "Line 3 .* has 3 cells"),
        ("1 2 3\n4 5 6\n7 8\n1 2 3\n4 50 6\n", "Line 3 .* fewer cells"),
        (b"\x89PNG\r\n\x1a\n\0\0\0\rIHDR", "is a PNG image"),
        (gzip.compress(CLEAN_CSV.encode())[:-9], "corrupt or truncated"),
        ("a;b\n1.234;x\n2.500;y\n", "ambiguous.*--decimal"),
        ("day,n\n03/04/2024,1\n05/06/2024,2\n", "ambiguous.*--dayfirst"),
        ("day,n\n13/04/2024,1\n05/16/2024,2\n", "Write them all in one order"),
    ],
)
def test_read_invalid_file_raises_with_cause(read_columns, content, message):
    with pytest.raises(nk.InputError, match=message):
        read_columns(content)


@pytest.mark.parametrize(
    ("content", "options", "expected"),
    [
        ("a,b\nc,d\n", {"header": False}, {"x0": ["a", "c"], "x1": ["b", "d"]}),
        ("1,2\n3,4\n", {"header": True}, {"1": [3], "2": [4]}),
        ("a,b\nc,d\n1,2\n", {"skip": 1}, {"c": [1], "d": [2]}),
        ("a:b\n1:2\n", {"separator": ":"}, {"a": [1], "b": [2]}),
        ("a,b\nc,d\n", {"separator": "none"}, {"a,b": ["c,d"]}),
        ('a,b\n"x",2\n', {"quote": "none"}, {"a": ['"x"'], "b": [2]}),
        ("a,b\nлиц,2\n".encode("cp1251"), {"encoding": "cp1251"}, {"a": ["лиц"], "b": [2]}),
        ("a;b\n1.234;x\n", {"decimal": ","}, {"a": [1234], "b": ["x"]}),
        ("a;b\n1.234;x\n", {"decimal": "."}, {"a": [1.234], "b": ["x"]}),
        ("a,b\n-999,x\n1,-999\n", {"missing": [-999]}, {"a": [None, 1], "b": ["x", None]}),
        ("a,b\n10,x\n", {"columns": {"a": "nominal"}}, {"a": ["10"], "b": ["x"]}),
    ],
)
def test_read_option_overrides_detection(read_columns, content, options, expected):
    assert read_columns(content, **options) == expected


@pytest.mark.parametrize(
    "options",
    [
        {"separator": "::"},
        {"decimal": ";"},
        {"skip": -1},
        {"encoding": "zip"},
        {"format": "x"},
        {"header": 0},
    ],
)
def test_read_invalid_option_raises(read_columns, options):
    [(name, value)] = options.items()
    with pytest.raises(nk.InputError, match=f"`{name}`.*got {value!r}"):
        read_columns(CLEAN_CSV, **options)


def test_read_multiline_cell_keeps_line_numbers_correct(read_columns, caplog):
    read_columns('a,b\n1,"x\ny"\n2,z\n3,z\noops,z\n')
    assert "'oops' (line 6)" in caplog.text


def test_read_ambiguous_column_uses_notation_of_other_columns(read_columns):
    assert read_columns("a;b\n1.234;2,5\n")["a"] == [1234]
    assert read_columns("a,b\n03/04/2024,25/04/2024\n")["a"][0].month == 4


def test_read_missing_file_or_empty_directory_raises(tmp_path):
    with pytest.raises(nk.InputError, match="No such file"):
        nk.read(tmp_path / "absent.csv")
    with pytest.raises(nk.InputError, match="directory"):
        nk.read(tmp_path)
