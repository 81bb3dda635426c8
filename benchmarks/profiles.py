"""How long a report on a large TensorFlow profile takes, and how much memory."""

from collections.abc import Iterator
from pathlib import Path

from benchmarks.harness import Row
from benchmarks.reporting import report_rows
from statsagg._proto.xplane_pb2 import XLine, XSpace

EVENTS = 1_000_000
_BATCH = 8
_MICROSECOND_PS = 1_000_000
_DECODE, _AUGMENT = 400, 150  # microseconds: on 4 threads, then on one
_EVENTS_PER_STEP = 7 + 10 * _BATCH


def simulate(path: Path, share: float) -> None:
    """Records, a parallel decode, a slower sequential map, batch and prefetch.

    Events and their stats are as many and as large as TensorFlow 2.22 writes them.
    """
    space = XSpace(hostnames=["host-a"])
    plane = space.planes.add(name="/host:CPU")
    consumer, prefetcher, reader, *pool = (plane.lines.add(id=index) for index in range(7))
    event_ids: dict[str, int] = {}
    stat_ids: dict[str, int] = {}

    def add(line: XLine, name: str, start: int, micros: int, /, **stats: int) -> None:
        event = line.events.add(
            metadata_id=event_ids.setdefault(name, len(event_ids) + 1),
            offset_ps=start * _MICROSECOND_PS,
            duration_ps=micros * _MICROSECOND_PS,
        )
        for key, value in stats.items():
            stat_id = stat_ids.setdefault(key, len(stat_ids) + 1)
            event.stats.add(metadata_id=stat_id, int64_value=value)

    path_to = ["Iterator", "Root", "Prefetch", "BatchV2", "Map", "ParallelMapV2", "TFRecord"]

    def call(line: XLine, name: str, start: int, micros: int, **stats: int) -> None:
        depth = path_to.index(name)
        ids = {"id": 2**62 + depth, "parent_id": 2**62 + depth - 1}
        long_name = "::".join(path_to[: depth + 1])
        add(line, long_name, start, micros, **ids, name=1, shapes=1, types=1, _src=1, **stats)

    period = _BATCH * _AUGMENT + 20
    for step in range(round(EVENTS * share) // _EVENTS_PER_STEP + 1):
        now, batch_id = 1000 + step * period, 2**60 + step
        add(consumer, "IteratorGetNextOp::DoCompute", now + 100, period - 98, element_size=8, id=1)
        call(consumer, "Root", now + 101, period - 100, cpu_budget=8, threadpool_size=8)
        call(consumer, "Prefetch", now + 102, period - 102, buffer_limit=2, autotune=0)
        add(consumer, "PrefetchConsume", now + period - 1, 0, element_id=batch_id, _src=1)
        add(consumer, "TrainStep", now + period + 3, 90)
        add(prefetcher, "PrefetchProduce", now, period - 2, element_id=batch_id, _src=1)
        call(prefetcher, "BatchV2", now + 1, period - 4, batch_size=_BATCH, drop_remainder=0)
        for index in range(_BATCH):
            start, element = now + 2 + index * _AUGMENT, 2**59 + step * _BATCH + index
            early, worker = start - _DECODE - 100, pool[index % 4]
            add(reader, "ParallelMapProduce", early, 30, element_id=element, _src=1)
            call(reader, "TFRecord", early + 1, 20)
            add(reader, "InstantiatedCapturedFunction::RunAsync", early + 22, 5, id=element, _src=1)
            add(
                worker, "ExecutorState::Process", early + 25, _DECODE, id=element, _ct=2, _c=element
            )
            add(worker, "decode:DecodeJpeg", early + 26, _DECODE - 2)
            call(prefetcher, "Map", start, _AUGMENT - 1)
            call(prefetcher, "ParallelMapV2", start + 1, 4, parallelism=4, autotune=0)
            add(prefetcher, "ParallelMapConsume", start + 3, 1, element_id=element, _src=1)
            add(prefetcher, "InstantiatedCapturedFunction::Run", start + 6, 140, id=1, _src=1)
            add(prefetcher, "augment:Mul", start + 7, 130)

    for name, key in event_ids.items():
        plane.event_metadata[key].name = name
    for name, key in stat_ids.items():
        plane.stat_metadata[key].name = name
    path.write_bytes(space.SerializeToString())


def run() -> Iterator[Row]:
    return report_rows(f"a profile of {EVENTS:,} events", "host-a.xplane.pb", simulate, "Map")
