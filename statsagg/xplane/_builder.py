"""Combines the calls of many hosts into the profiler's result."""

from collections import Counter

from google.protobuf.message import Message

from statsagg._proto.tf_data_stats_pb2 import (
    CombinedTfDataStats,
    InputPipelineMetadata,
    InputPipelineStats,
    TfDataBottleneckAnalysis,
    TfDataStats,
)
from statsagg._proto.xplane_pb2 import XPlane
from statsagg.xplane._graph import CallGraph
from statsagg.xplane._iterators import get_suggestion

SLOW_CALL_THRESHOLD_PS = 50_000_000
"""A call that takes longer than this, 50 microseconds, is slow."""

_SLOW = (
    "At least one call to an input pipeline took over 50 microseconds. The first row names the "
    "iterator that held up the slowest call."
)
_FAST = (
    "No call to an input pipeline took over 50 microseconds. Hosts that were not profiled may "
    "still be slow."
)
_NO_ACTIVITY = "The profile holds no tf.data activity. If the job uses tf.data, profile for longer."


class CombinedTfDataStatsBuilder:
    """Takes the `/host:CPU` plane of each host, and names the bottleneck of each pipeline."""

    def __init__(self, generate_suggestion: bool = True) -> None:
        self._generate_suggestion = generate_suggestion
        self._hosts: dict[str, TfDataStats] = {}

    def add(self, host_name: str, plane: Message) -> None:
        """Adds an XPlane, ours or TensorFlow's. A host that is added again keeps all its calls."""
        if not isinstance(plane, Message) or plane.DESCRIPTOR.name != "XPlane":
            raise TypeError(f"plane must be one of a profile's planes, got {type(plane).__name__}")
        if not isinstance(plane, XPlane):
            plane = XPlane.FromString(plane.SerializeToString())
        graph = CallGraph(plane)
        calls = graph.calls()  # may refuse the plane, so nothing is stored before

        host = self._hosts.setdefault(host_name, TfDataStats())
        for iterator_id, iterator in graph.iterators.items():
            if iterator_id not in host.iterator_metadata:
                host.iterator_metadata[iterator_id].CopyFrom(iterator)
        counts = Counter(pipeline.metadata.type for pipeline in host.input_pipelines.values())
        for root_id, call in calls:
            if root_id not in host.input_pipelines:
                on_device = root_id in graph.device_pipelines
                metadata = host.input_pipelines[root_id].metadata
                metadata.id = root_id
                metadata.type = metadata.DEVICE if on_device else metadata.HOST
                metadata.name = f"{'Device' if on_device else 'Host'}:{counts[metadata.type]}"
                counts[metadata.type] += 1
            host.input_pipelines[root_id].stats.append(call)

    def finalize(self) -> CombinedTfDataStats:
        """The result for all that was added so far. More can be added afterwards."""
        result = CombinedTfDataStats(tf_data_stats=self._hosts)
        rows = []
        for host_name, host in result.tf_data_stats.items():
            for pipeline in host.input_pipelines.values():
                _summarize(pipeline)
                if pipeline.metadata.type == InputPipelineMetadata.HOST:
                    rows.append(self._row(host_name, host, pipeline))
        rows.sort(key=lambda row: (-row.max_latency_ps, row.host, row.input_pipeline))
        result.bottleneck_analysis.extend(rows)
        result.is_input_bound = bool(rows) and rows[0].max_latency_ps > SLOW_CALL_THRESHOLD_PS
        result.summary = _SLOW if result.is_input_bound else _FAST if rows else _NO_ACTIVITY
        return result

    def _row(
        self, host_name: str, host: TfDataStats, pipeline: InputPipelineStats
    ) -> TfDataBottleneckAnalysis:
        slowest = pipeline.stats[0]
        latency_ps = slowest.bottleneck_iterator_latency_ps
        # A call that took no time has no bottleneck, so its root stands in.
        iterator_id = slowest.bottleneck_iterator_id if latency_ps else pipeline.metadata.id
        iterator = host.iterator_metadata[iterator_id]
        return TfDataBottleneckAnalysis(
            host=host_name,
            input_pipeline=pipeline.metadata.name,
            max_latency_ps=pipeline.max_latency_ps,
            iterator_name=iterator.name,
            iterator_long_name=iterator.long_name,
            iterator_latency_ps=latency_ps,
            suggestion=get_suggestion(iterator.name) if self._generate_suggestion else "",
        )


def _summarize(pipeline: InputPipelineStats) -> None:
    root_id = pipeline.metadata.id
    pipeline.stats.sort(key=lambda call: -call.iterator_stats[root_id].duration_ps)
    latencies = [call.iterator_stats[root_id].duration_ps for call in pipeline.stats]
    pipeline.max_latency_ps = latencies[0]
    pipeline.min_latency_ps = latencies[-1]
    pipeline.avg_latency_ps = sum(latencies) // len(latencies)
    pipeline.num_slow_calls = sum(latency > SLOW_CALL_THRESHOLD_PS for latency in latencies)
