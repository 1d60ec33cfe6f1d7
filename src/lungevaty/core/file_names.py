"""A file's name need not be valid UTF-8, but tables and pages must."""


def valid_utf8(text: str) -> str:
    return text.encode(errors="backslashreplace").decode()
