from limen.io.tables.joins import as_id


def test_a_whole_number_is_one_id_however_pandas_wrote_it():
    assert [as_id(text) for text in ("1.0", "-1.0", "-1,0", "1.10", "v1.0")] == [
        "1",
        "-1",
        "-1",
        "1.10",
        "v1.0",
    ]
