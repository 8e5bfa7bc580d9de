import polars as pl
import pytest

import nearkin as nk
from nearkin.cli import run_command

SEQUENCES = ["ACGT" * 5 + "ACGT"[index % 4] * index for index in range(20)]
# A quality line may start with the characters that mark a name, a separator or a comment.
QUALITIES = ["@+#;>"[index % 5] + "I" * (len(letters) - 1) for index, letters in enumerate(SEQUENCES)]
FASTQ = "".join(f"@r{index} lane 1\n{SEQUENCES[index]}\n+\n{QUALITIES[index]}\n" for index in range(20))


@pytest.mark.parametrize("name", ["reads.fastq", "reads.txt"])
def test_read_fastq_returns_one_row_per_read(write_file, tmp_path, name):
    path = write_file(FASTQ, name)
    frame = nk.read(path)
    assert frame.columns == ["id", "description", "sequence", "quality"]
    assert (frame["sequence"].to_list(), frame["quality"].to_list()) == (SEQUENCES, QUALITIES)
    assert nk.profile(frame)["sequence"].kind == "sequence"
    assert run_command(["convert", str(path), "-o", str(tmp_path / "reads.parquet")]) == 0
    assert pl.read_parquet(tmp_path / "reads.parquet")["sequence"].to_list() == SEQUENCES


def test_read_fastq_empty_read_is_kept(read_columns):
    assert read_columns("@a\nAC\n+\nII\n@b\n\n+\n\n@c\nG\n+\nI\n\n", "reads.fq")["sequence"] == [
        "AC",
        None,
        "G",
    ]


@pytest.mark.parametrize(("content", "line"), [("@a\nACG\n+\nII\n", 4), ("@a\nAC\n+\nII\n@b\nAC\n", 6)])
def test_read_fastq_incomplete_record_raises_with_line(read_columns, content, line):
    with pytest.raises(nk.InputError, match=f"Line {line} .* FASTQ"):
        read_columns(content)
