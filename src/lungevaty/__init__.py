"""One to six year lung cancer risk from one low-dose chest CT. For research use."""

from lungevaty.core.version import __version__

__all__ = ["__version__"]
