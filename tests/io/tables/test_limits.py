"""Small files that unpack to a great deal."""

import gzip

import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from limen.errors import LimenError
from limen.io.tables import read_table

REPEATED = pa.DictionaryArray.from_arrays(pa.array([0] * 50_000), ["x" * 100_000])  # 5 GB written out


@pytest.mark.parametrize(
    "column",
    [
        REPEATED,
        pa.StructArray.from_arrays([REPEATED], ["inner"]),
        pa.ListArray.from_arrays([0, len(REPEATED)], REPEATED),
    ],
    ids=["flat", "struct", "list"],
)
@pytest.mark.parametrize("store_schema", [True, False])
def test_parquet_is_measured_with_its_repeats_written_out(tmp_path, column, store_schema):
    pq.write_table(pa.table({"q": column}), tmp_path / "t.parquet", store_schema=store_schema)
    assert (tmp_path / "t.parquet").stat().st_size < 100_000
    with pytest.raises(LimenError, match="once unpacked"):
        read_table(tmp_path / "t.parquet")


@pytest.mark.parametrize("encoding", ["PLAIN", "DELTA_BYTE_ARRAY", "DELTA_LENGTH_BYTE_ARRAY"])
def test_parquet_without_a_dictionary_opens_up_to_the_limit(tmp_path, monkeypatch, encoding):
    table = pa.table({"q": ["x" * 1000] * 1000})
    pq.write_table(table, tmp_path / "t.parquet", use_dictionary=False, column_encoding=encoding)
    monkeypatch.setattr("limen.io.tables.records.MAX_UNPACKED_BYTES", 1_100_000)
    assert len(read_table(tmp_path / "t.parquet")) == 1000
    monkeypatch.setattr("limen.io.tables.records.MAX_UNPACKED_BYTES", 900_000)
    with pytest.raises(LimenError, match="once unpacked"):
        read_table(tmp_path / "t.parquet")


def test_measuring_copes_with_every_kind_of_column(tmp_path):
    columns = {
        "a.b": ["x", None],
        "large": pa.array(["x", "y"], pa.large_string()),
        "bytes": [b"x", b"y"],
        "map": pa.array([[("k", "v")], []], pa.map_(pa.string(), pa.string())),
        "objects": [[{"t": "x", "n": 1}], None],
        "none": pa.array([None, None], pa.string()),
    }
    if int(pa.__version__.partition(".")[0]) >= 21:  # older versions cannot write these
        columns |= {"view": pa.array(["x", "y"], pa.string_view()), "json": pa.array(["1", "2"], pa.json_())}
    pq.write_table(pa.table(columns), tmp_path / "t.parquet")
    assert read_table(tmp_path / "t.parquet").rows[0]["objects.t"] == ("x",)


@pytest.mark.parametrize(
    ("limit", "content", "message"),
    [
        ("files.MAX_FILE_BYTES", b"x" * 2000, "once unpacked"),
        ("read.MAX_ROWS", b"a\n" * 2000, "rows"),
        ("read.MAX_ROWS", b"{}\n" * 2000, "rows"),
        ("delimited.MAX_CELLS", b"a," * 2000, "cells"),
    ],
    ids=["bytes", "lines", "records", "cells"],
)
def test_gzip_is_measured_unpacked(tmp_path, monkeypatch, limit, content, message):
    monkeypatch.setattr(f"limen.io.tables.{limit}", 1000)
    (tmp_path / "t.gz").write_bytes(gzip.compress(content))
    with pytest.raises(LimenError, match=f"{message}, and LIMEN reads up to 1,000"):
        read_table(tmp_path / "t.gz")
