import pytest

from recsys.config.inputs import Items
from recsys.errors import InputError
from recsys.ingest import scanning
from recsys.ingest.reading import keyed_rows

HEADER = "sku,until,tags,stock\n"
ROWS = "007,2025-01-02 10:00,a|b,3\n7,,,0\nx,2025-03-01,c,1\n"


def no_spark():
    raise AssertionError("Spark was asked for")


def read(folder, spark, rows=ROWS, **settings):
    (folder / "items.csv").write_text(HEADER + rows)
    tags = {"tags": {"column": "tags", "separator": "|"}}
    columns = {"item": "sku", "available_until": "until", "attributes": tags}
    spec = Items(path=folder / "items.csv", columns=columns, **settings)
    table, counts = keyed_rows(spark, "items", spec, "Asia/Tokyo", folder / "saved")
    return table.sort_by("item").to_pylist(), counts


@pytest.mark.parametrize("where", [None, "stock > 0"])
def test_the_driver_reads_what_the_executors_read(spark, tmp_path, monkeypatch, where):
    found = read(tmp_path, (lambda: spark) if where else no_spark, where=where)
    assert len(found[0]) == (2 if where else 3) and not (tmp_path / "saved/items").exists()
    monkeypatch.setattr(scanning, "DRIVER_BYTES", 0)
    monkeypatch.setattr(scanning, "DRIVER_BYTES_FOR_SQL", 0)
    assert found == read(tmp_path, lambda: spark, where=where)


def test_a_bad_or_repeated_row_is_dealt_with_as_at_night(spark, tmp_path):
    with pytest.raises(InputError, match="line 5: item 'x' is repeated"):
        read(tmp_path, lambda: spark, ROWS + "x,,c,1\n")
    with pytest.raises(InputError, match=r"line 5.*bad_rows: skip"):
        read(tmp_path, lambda: spark, ROWS + "y,soon,c,1\n")
