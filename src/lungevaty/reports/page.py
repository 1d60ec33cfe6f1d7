"""What all HTML pages share. A page is one file that loads nothing else."""

import base64
from functools import cache
from typing import Any

import jinja2

from lungevaty.core.file_names import valid_utf8
from lungevaty.core.version import __version__


def render_page(template: str, **values: Any) -> str:
    """Fill a file of `templates/`, which extends base.html with the blocks title, content, style and script."""
    return valid_utf8(_environment().get_template(template).render(version=__version__, **values))


def data_uri(content: bytes, media_type: str) -> str:
    """Return the `src` of an <img> that holds its own picture."""
    return f"data:{media_type};base64,{base64.b64encode(content).decode()}"


@cache
def _environment() -> jinja2.Environment:
    return jinja2.Environment(
        loader=jinja2.PackageLoader("lungevaty.reports"),
        autoescape=True,
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
