"""The types that flow through the package, and its user-facing errors."""
