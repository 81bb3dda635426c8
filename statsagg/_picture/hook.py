"""Importing this lets notebooks draw our objects. Jinja2 loads only when one is drawn."""

from statsagg._core.display import Displayable, notebook_html


@notebook_html.register
def _draw(shown: Displayable) -> str:
    from statsagg._picture.notebook import draw

    return draw(shown)
