"""Reports as one self-contained HTML file."""

from collections.abc import Sequence

from statsagg._diagnosis.report import Report
from statsagg._picture.picture import picture_of
from statsagg._picture.rendering import render


def report_page(reports: Sequence[Report]) -> str:
    """A section for each pipeline. Write it as UTF-8."""
    return render("page.html", pictures=[picture_of(report) for report in reports])
