"""Rendering pages. Each one extends `layout.html`, is whole in itself, and escapes whatever it is given."""

from functools import cache
from pathlib import Path

from jinja2 import ChoiceLoader, Environment, PackageLoader, StrictUndefined
from markupsafe import Markup

# No script runs, and nothing is loaded from another host.
CONTENT_POLICY = "default-src 'none'; style-src 'unsafe-inline'; img-src 'self' data:; form-action 'self'"
UNITS = {"um": "µm", "mm2": "mm²", "mm3": "mm³", "ratio": "", "grade": "", "count": ""}  # as they are shown


def number(value: float | None, digits: int | None = 2, sign: bool = False) -> str:
    """A number for reading, with a true minus; a dash where there is none. Without `digits`, no zeros are added."""
    if value is None or value != value:
        return "\N{EN DASH}"
    shape = "g" if digits is None else f".{digits}f"
    return f"{value:{'+' if sign else ''}z,{shape}}".replace("-", "\N{MINUS SIGN}")


def counted(count: int, noun: str) -> str:
    return f"{count:,} {noun}{'' if count == 1 else 's'}"


@cache
def environment(package: str) -> Environment:
    """The templates in `package`'s folder `templates`, and the shared ones."""
    pages = Environment(
        loader=ChoiceLoader([PackageLoader(package), PackageLoader(__package__)]),
        autoescape=True,
        undefined=StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    pages.filters.update(number=number, counted=counted)
    stylesheet = Markup(Path(__file__).with_name("style.css").read_text(encoding="utf-8"))
    pages.globals.update(stylesheet=stylesheet, content_policy=CONTENT_POLICY)
    return pages


def render(package: str, template: str, /, **values: object) -> str:
    return environment(package).get_template(template).render(values)
