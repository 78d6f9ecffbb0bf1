"""Reading tables as people save them, and writing CSV that is safe to open."""

from limen.io.tables.delimited import to_safe_csv
from limen.io.tables.read import Format, read_table
from limen.io.tables.table import Cell, Row, Table

__all__ = ["Cell", "Format", "Row", "Table", "read_table", "to_safe_csv"]
