"""Everything that the comparison's template draws."""

from typing import Any, NamedTuple

from statsagg._diagnosis.comparing.comparison import Comparison
from statsagg._diagnosis.report import model_of
from statsagg._picture.picture import run_of

_TONES = {"faster": "good", "slower": "bad"}


class Sides(NamedTuple):
    change: dict[str, Any]
    tone: str
    runs: list[str]
    """Before and after. Empty for a side that is not from a logdir."""
    rows: list[tuple[str, str, str]]


def sides_of(comparison: Comparison) -> Sides:
    change = comparison.to_dict()
    models = (model_of(report) for report in (comparison.before, comparison.after))
    runs = [run_of(model.job) for model in models]
    return Sides(change, _TONES.get(change["outcome"], "unknown"), runs, comparison.rows())
