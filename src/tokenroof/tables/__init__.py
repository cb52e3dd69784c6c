"""Table files in and out: CSV as people save it, JSON Lines and Parquet."""

from tokenroof.tables.headers import unused_columns
from tokenroof.tables.reading import decoded, read_table, read_unzipped, table_of
from tokenroof.tables.table import Table
from tokenroof.tables.writing import check_table_path, write_table

__all__ = [
    "Table",
    "check_table_path",
    "decoded",
    "read_table",
    "read_unzipped",
    "table_of",
    "unused_columns",
    "write_table",
]
