"""The diagnosis for the Text tab, which a TensorBoard without this package shows too."""

import itertools
import re

from statsagg._core.series import Values
from statsagg._diagnosis.report import reports_on
from statsagg._diagnosis.sources.from_snapshot import models_from_values
from statsagg._push.charts import Chart
from statsagg_writers.values import text_value

_MOST_PIPELINES = 10


def as_text(values: Values) -> Chart:
    sections = []
    for report in itertools.islice(reports_on(models_from_values(values)), _MOST_PIPELINES):
        sections += [f"### {_plain(report.pipeline)}", f"**{_plain(report.verdict)}**"]
        sections += [f"- {_plain(advice)}" for advice in report.advice]
    text = text_value("statsagg/verdict", "\n\n".join(sections))
    return text, "Whether the job waits for data, and what to change."


def _plain(text: str) -> str:
    """Character references mean nothing to Markdown or to the HTML sanitizer."""
    return re.sub(r"[][\\`*_{}<>#&|!~\x00-\x1f]", lambda match: f"&#{ord(match[0])};", text)
