"""Statistics and bottleneck diagnosis for ML input pipelines."""

from statsagg import xplane
from statsagg._core.aggregator import StatsAggregator
from statsagg._core.bottleneck_type import BottleneckType
from statsagg._core.histogram import Histogram
from statsagg._core.pull import PullAggregator
from statsagg._core.snapshot import Snapshot
from statsagg._dataset.dataset import AUTOTUNE, Dataset
from statsagg._dataset.options import StatsOptions
from statsagg._dataset.stats_ops import bytes_produced_stats, latency_stats, set_stats_aggregator
from statsagg._diagnosis.comparing.compare import compare
from statsagg._diagnosis.diagnose import diagnose
from statsagg._diagnosis.report import Report
from statsagg._formats.example import FixedLenFeature, VarLenFeature
from statsagg._picture import hook as _hook  # noqa: F401
from statsagg._prometheus import PrometheusCollector
from statsagg._push.aggregator import PushAggregator
from statsagg._tuning.tune import tune
from statsagg._watch import old_pickles as _old_pickles  # noqa: F401
from statsagg._watch.gather import gather
from statsagg._watch.stage import stage
from statsagg._watch.watch import watch
from statsagg_writers import SummaryWriter, read_events

StatsAggregatorV1 = PullAggregator
StatsAggregatorV2 = PushAggregator

__all__ = [
    "AUTOTUNE",
    "BottleneckType",
    "Dataset",
    "FixedLenFeature",
    "Histogram",
    "PrometheusCollector",
    "PullAggregator",
    "PushAggregator",
    "Report",
    "Snapshot",
    "StatsAggregator",
    "StatsAggregatorV1",
    "StatsAggregatorV2",
    "StatsOptions",
    "SummaryWriter",
    "VarLenFeature",
    "bytes_produced_stats",
    "compare",
    "diagnose",
    "gather",
    "latency_stats",
    "read_events",
    "set_stats_aggregator",
    "stage",
    "tune",
    "watch",
    "xplane",
]
