"""The networks, one layer per file."""
