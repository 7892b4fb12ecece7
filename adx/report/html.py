"""Rendering of self-contained HTML pages, with escaped text and embedded images."""

import base64
import hashlib
import io
from pathlib import Path
from typing import Literal

from jinja2 import Environment, FileSystemLoader, StrictUndefined
from markupsafe import Markup
from PIL.Image import Image

from adx import __version__
from adx.storage.atomic import write_atomically

_TEMPLATE_DIRECTORY = Path(__file__).parent / "templates"
VIEWER_SCRIPT = Markup((_TEMPLATE_DIRECTORY / "slices.js").read_text(encoding="utf-8"))
"""The only script that a page's content security policy allows."""
_ENVIRONMENT = Environment(
    loader=FileSystemLoader(_TEMPLATE_DIRECTORY),
    autoescape=True,
    undefined=StrictUndefined,
    trim_blocks=True,
    lstrip_blocks=True,
)
_SCRIPT_HASH = base64.b64encode(hashlib.sha256(VIEWER_SCRIPT.encode()).digest()).decode()
_ENVIRONMENT.globals.update(version=__version__, script=VIEWER_SCRIPT, script_hash=_SCRIPT_HASH)


def make_data_uri(data: bytes, image_format: Literal["png", "jpeg"] = "png") -> str:
    """Return a data URI for `<img src>`.

    Args:
        data: An encoded image.
        image_format: Format of `data`.
    """
    return f"data:image/{image_format};base64,{base64.b64encode(data).decode()}"


def encode_image_uri(image: Image, image_format: Literal["png", "jpeg"], **options: object) -> str:
    """Encode an image as a data URI.

    Args:
        image: A Pillow image.
        image_format: Output format.
        **options: Passed to `Image.save`.
    """
    image.save(buffer := io.BytesIO(), image_format, **options)
    return make_data_uri(buffer.getvalue(), image_format)


def render_template(template: str, **values: object) -> Markup:
    """Render a template.

    Args:
        template: File name in `templates/`.
        **values: Template variables. All but `Markup` values are escaped.
    """
    return Markup(_ENVIRONMENT.get_template(template).render(values))


def write_page(path: Path, template: str, **values: object) -> None:
    """Render a page, and write it atomically.

    Args:
        path: Output file.
        template: Name of a file in `templates/` that extends `page.html`.
        **values: Template variables. All but `Markup` values are escaped.
    """
    chunks = _ENVIRONMENT.get_template(template).generate(values, make_data_uri=make_data_uri)
    with write_atomically(path) as partial_path, partial_path.open("w", encoding="utf-8") as stream:
        stream.writelines(chunks)
