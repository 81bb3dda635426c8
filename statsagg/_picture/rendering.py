"""The templates, with everything escaped."""

import re
from typing import Any

import jinja2

from statsagg._diagnosis import units

_WORD_BREAK = re.compile(r"(?=\()|(?<=\.)|(?<=[a-z])(?=[A-Z])|(?<=[a-z]_)(?=[a-z])")

_environment = jinja2.Environment(
    loader=jinja2.PackageLoader("statsagg._picture"),
    autoescape=True,
    undefined=jinja2.StrictUndefined,
    trim_blocks=True,
    lstrip_blocks=True,
    auto_reload=False,
)
_environment.filters.update(
    counted=units.counted,
    duration=units.duration,
    number=units.number,
    percent=units.percent,
    plural=units.plural,
    size=units.size,
    words=_WORD_BREAK.split,
    extent=lambda share: f"{100 * min(1.0, max(0.0, share)):.2f}%",
)


def render(template: str, **values: Any) -> str:
    """The result can be written as UTF-8, even if a path in it cannot."""
    html = _environment.get_template(template).render(values)
    return html.encode(errors="backslashreplace").decode()
