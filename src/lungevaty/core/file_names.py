"""What the names of users' files say, and how they are shown."""

TABLE_SUFFIXES = (".csv", ".tsv", ".txt", ".xlsx", ".xlsm", ".xls", ".ods", ".parquet", ".pq")


def valid_utf8(text: str) -> str:
    """A file's name need not be valid UTF-8, but tables and pages must."""
    return text.encode(errors="backslashreplace").decode()
