"""Lets notebooks draw our objects without those objects importing what draws them."""

import functools


@functools.singledispatch
def notebook_html(shown: object) -> str | None:
    """The presentation layer registers a drawing for each type."""
    return None


class Displayable:
    def _repr_html_(self) -> str | None:
        return notebook_html(self)
