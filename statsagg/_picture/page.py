"""Reports, or a comparison, as one self-contained HTML file."""

from collections.abc import Sequence

from statsagg._diagnosis.comparing.comparison import Comparison
from statsagg._diagnosis.report import Report
from statsagg._picture.comparison import sides_of
from statsagg._picture.picture import standalone_picture_of
from statsagg._picture.rendering import render


def report_page(reports: Sequence[Report], source: str = "") -> str:
    """A section for each pipeline. `source` says what was read. Write it as UTF-8."""
    pictures = [standalone_picture_of(report) for report in reports]
    runs = ", ".join(dict.fromkeys(picture.run for picture in pictures if picture.run))
    return render("page_report.html", pictures=pictures, source=runs or source)


def comparison_page(comparison: Comparison) -> str:
    return render("page_comparison.html", sides=sides_of(comparison))
