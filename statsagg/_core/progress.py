"""How far each pipeline's consumer has come."""

from collections import Counter, defaultdict

from statsagg._core import tags
from statsagg._core.histogram import Histogram
from statsagg._core.series import PipelineKey, Progress, Series, Values, add_into


def in_pipeline(series: Series) -> bool:
    return bool(series.pipeline or series.stage)


def for_diagnosis(values: Values) -> Values:
    """The pipelines' series, without the names that they are shown under."""
    result: Values = {}
    placed = (pair for pair in values.items() if in_pipeline(pair[0]))
    add_into(result, ((series._replace(tag=None, counter=None), v) for series, v in placed))
    return result


def delivered(values: Values) -> Counter[PipelineKey]:
    """The elements that each consumer has received, start-up included."""
    counts: Counter[PipelineKey] = Counter()
    for series, value in values.items():
        if series.measure in (tags.WAIT_TIME, tags.STARTUP_TIME) and isinstance(value, Histogram):
            counts[series.host, series.pipeline] += value.count
    return counts


def steady_progress(values: Values, time: float) -> dict[PipelineKey, Progress]:
    """An entry for every pipeline. A wait that has not ended counts once elements have come."""
    totals: defaultdict[PipelineKey, defaultdict[str, float]] = defaultdict(
        lambda: defaultdict(float)
    )
    for series, value in values.items():
        sums = totals[series.host, series.pipeline]
        if series.stage != tags.CONSUMER or series.startup:
            continue
        if isinstance(value, Histogram):
            sums[series.measure] += value.sum / tags.scale_of(series.measure)
            sums[tags.CONSUMED] += value.count * (series.measure == tags.WAIT_TIME)
        elif series.measure == tags.STALL and isinstance(value, float):
            sums[tags.STALL] += value
    return {
        key: Progress(
            time,
            elements := int(sums[tags.CONSUMED]),
            sums[tags.WAIT_TIME] + (sums[tags.STALL] if elements else 0.0),
            sums[tags.STEP_TIME],
        )
        for key, sums in totals.items()
    }
