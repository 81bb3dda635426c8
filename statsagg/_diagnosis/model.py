"""The model of a pipeline that every source feeds and the analysis reads.

A pipeline is a set of thread groups that run at the same time, with buffers between them. The
threads of a group run its stages one after another. The consumer's thread is a group too.
Times are seconds of steady state for each element that the consumer received.
"""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import NamedTuple

from statsagg._core.bottleneck_type import BottleneckType
from statsagg._core.histogram import Histogram
from statsagg._core.series import Progress
from statsagg._diagnosis.record_index import History
from statsagg._schema.description import CONSUMER, Pipeline, Role, Stage
from statsagg._schema.samples import Site, Stall


@dataclass(frozen=True)
class StageModel:
    """One stage on one host."""

    name: str
    role: Role
    type: BottleneckType
    key: str
    """Unique in the pipeline, where `name` need not be."""
    inputs: tuple[str, ...] = ()
    """The keys of the stages that feed it."""
    group: str = CONSUMER
    location: str | None = None
    pool: str | None = None
    """The group that `threads` sets the size of."""
    setting: str = ""
    """What gives it more threads, where its library has a way."""
    offered_pool: str | None = None
    """The group that the setting makes, where it has no threads yet. Other stages may share it."""
    threads: int = 1
    calls: int = 0
    calls_per_element: float | None = None
    own_secs: float = 0.0
    """Its own work, without its inputs' and without waiting on a buffer."""
    startup_secs: float = 0.0
    """The same during start-up, in total."""
    cpu_secs: float | None = None
    durations_ns: Histogram | None = None
    """How long single calls took."""
    mean_bytes: float | None = None
    buffer_fill: float | None = None
    buffer_capacity: int | None = None
    kept: int | None = None
    dropped: int | None = None
    suggestion: str | None = None
    """What the source of the model has to say, should this stage be the bottleneck."""
    parent: str | None = None
    """The key of the stage, or the name of the container, inside whose calls it runs."""


@dataclass(frozen=True)
class GroupModel:
    """Threads or worker processes that share the same stages."""

    lanes: int = 1
    processes: bool = False
    stretch: float = 1.0
    """How much longer computing took for having to queue for a core."""
    lane_secs: Mapping[int, float] = field(default_factory=dict)
    """For workers: the time that each took to make one element."""
    uneven_lanes: float | None = None
    """If some workers had little to do: how many full ones they amounted to."""

    @property
    def working_lanes(self) -> float:
        return self.uneven_lanes or self.lanes


class Rise(NamedTuple):
    """A steady one, over the later part of a process's life."""

    amount: float = 0.0
    per_sec: float = 0.0


@dataclass(frozen=True)
class Health:
    """One process at its last reading. Its fields are keys of the report. None is unknown."""

    items: int | None = None
    batches: int | None = None
    busy_secs: float | None = None
    fetching_secs: float = 0.0
    """How long it has been making its present batch."""
    last_item: int | None = None
    thread_cpu_secs: float | None = None
    pool_cpu_secs: float | None = None
    pools: Mapping[str, int] = field(default_factory=dict)
    threads: int | None = None
    affinity: list[int] | None = None
    private_bytes: int | None = None
    private_bytes_rise: Rise = field(default_factory=Rise)
    memory_left_bytes: int | None = None
    memory_limit_bytes: int | None = None
    open_files: int | None = None
    open_files_rise: Rise = field(default_factory=Rise)
    open_files_limit: int | None = None
    shm_used_bytes: int | None = None
    shm_limit_bytes: int | None = None
    exit_code: int | None = None


class StallModel(NamedTuple):
    stall: Stall
    secs: float
    ongoing: bool


@dataclass(frozen=True)
class PipelineModel:
    """One pipeline on one host. Its own times are totals."""

    name: str
    host: str
    described: Pipeline
    stages: tuple[StageModel, ...]
    """Each comes after its inputs."""
    groups: Mapping[str, GroupModel]
    elements: int
    """Received in steady state."""
    wait_secs: float
    consumer_secs: float
    startup_secs: float = 0.0
    startup_elements: int = 0
    longest_startup_secs: float = 0.0
    epochs: int = 1
    stalled_secs: float = 0.0
    """How long the consumer has been inside a call that has not returned."""
    under_way: bool = False
    """Whether elements had arrived before the stretch of time that this is of."""
    pause_secs: float = 0.0
    """For each element: the part of the step that is pauses, as for a checkpoint, in which the
    buffers are full and the pipeline stands still."""
    process_cpu_secs: float | None = None
    """For each element: the CPU time of all the threads in the consumer's process."""
    mean_bytes: float | None = None
    gil_share: float | None = None
    """The part of the consumer process's CPU time that holds the GIL."""
    watching_secs: float = 0.0
    """What statsagg itself took on the consumer's thread, in total."""
    worker_setting: str = ""
    """The argument that sets how many worker processes there are, if it can have any."""
    shards: int | None = None
    """For a stream that is known to split over workers: into how many parts."""
    shards_setting: str = ""
    traced: bool = False
    """Whether all its work was seen, so that no time is left to blame on what was not."""
    notes: tuple[str, ...] = ()
    timeline: tuple[Progress, ...] = ()
    loop_cpu_secs: float | None = None
    """For each element: the CPU time of the consumer's own thread."""
    tensors: float = 0.0
    objects: float = 0.0
    """In each element: tensors, and other things that are pickled one by one."""
    empty_epochs: int = 0
    startup_parts: Mapping[str, float] = field(default_factory=dict)
    sites: Mapping[Site, float] = field(default_factory=dict)
    """The working time that was sampled at each."""
    stalls: tuple[StallModel, ...] = ()
    main: Health = field(default_factory=Health)
    health: Mapping[int, Health] = field(default_factory=dict)
    """Of each worker."""
    job: str = ""
    """Tells apart the pipelines of different jobs in one logdir."""
    launches: tuple[History, ...] = field(default=(), compare=False, repr=False)
    """From a logdir: its records in each launch of the job, oldest first."""
    diagnosed: History | None = field(default=None, compare=False, repr=False)
    """The one of those that it is of."""
    logdir: Sequence[History] = field(default=(), compare=False, repr=False)
    """All the records that were read."""
    window: tuple[float, float] | None = None
    """The times that were asked for."""
    device: str = ""
    """The kind of asynchronous device that the job computes on, if any."""
    device_idle_secs: float | None = None
    """The part of `wait_secs` in which that stood idle, if it was measured."""
    containers: tuple[Stage, ...] = ()

    @property
    def lost_secs(self) -> float:
        """The waiting that costs the job time, as far as is known."""
        return self.wait_secs if self.device_idle_secs is None else self.device_idle_secs

    @property
    def device_idle_fraction(self) -> float | None:
        if self.device_idle_secs is None or not self.steady_secs:
            return None
        return self.device_idle_secs / self.steady_secs

    @property
    def may_be_hidden(self) -> bool:
        """Whether a device may have been busy during the waits, for all that was measured."""
        return bool(self.device) and self.device_idle_secs is None

    @property
    def worker_count(self) -> int:
        return 0 if self.workers is None else self.groups[self.workers].lanes

    @property
    def is_ours(self) -> bool:
        """Whether advice can name the methods of a `Dataset`, ours or TensorFlow's."""
        return self.traced or self.described.library == "dataset"

    @property
    def is_dataloader(self) -> bool:
        """Whether advice can name the arguments of PyTorch's."""
        return self.described.library == "dataloader"

    @property
    def is_stream(self) -> bool:
        """Whether its workers choose their own share of the data."""
        return bool(self.settings.get("iterable_dataset"))

    @property
    def pinned_to(self) -> list[int] | None:
        """The cores that the workers may use, if those are fewer than they and the job have."""
        affinities = [each.affinity for each in self.health.values()]
        allowed = sorted({core for cores in affinities for core in cores or ()})
        enough = min(self.worker_count, int(self.cores or 0))
        return allowed if all(affinities) and 0 < len(allowed) < enough else None

    @property
    def job_secs(self) -> float:
        """The consumer's work on start-up elements is taken to be as usual."""
        return self.ran_secs + self.startup_elements * self.step_secs

    @property
    def step_cpu_secs(self) -> float:
        """For each element: what the consumer's step computes, on all its threads.

        Idle OpenMP threads spin. Working ones have the consumer's thread beside them.
        """
        in_process = sum(s.cpu_secs or 0.0 for s in self.stages if s.group != self.workers)
        rest = max(0.0, (self.process_cpu_secs or 0.0) - in_process)
        if self.loop_cpu_secs is None:
            return rest
        own = self.loop_cpu_secs - sum(s.cpu_secs or 0.0 for s in self.stages_in(CONSUMER))
        own = min(max(0.0, own), self.step_secs)
        return min(rest, own * max(1.0, self.cores or 1.0)) if own > self.step_secs / 2 else own

    def computes(self, stage: StageModel) -> bool:
        return (stage.cpu_secs or 0.0) * self.groups[stage.group].stretch > stage.own_secs / 2

    @property
    def cores(self) -> float | None:
        """This process's share of the host's cores."""
        return self.described.cores

    @property
    def settings(self) -> dict[str, object]:
        return dict(self.described.settings)

    @property
    def workers(self) -> str | None:
        """The name of the group that is worker processes."""
        return next((name for name, group in self.groups.items() if group.processes), None)

    @property
    def steady_secs(self) -> float:
        return self.wait_secs + self.consumer_secs + self.watching_secs

    @property
    def ran_secs(self) -> float:
        return self.steady_secs + self.startup_secs + self.stalled_secs

    @property
    def wait_per_element(self) -> float:
        return self.wait_secs / self.elements if self.elements else 0.0

    @property
    def period_secs(self) -> float:
        """From one element to the next."""
        return self.steady_secs / self.elements if self.elements else 0.0

    @property
    def step_secs(self) -> float:
        """The consumer's own part of that."""
        return self.consumer_secs / self.elements if self.elements else 0.0

    @property
    def unit(self) -> str:
        roles = [stage.role for stage in self.stages if stage.role in (Role.BATCH, Role.UNBATCH)]
        return "batch" if self.described.batches or roles[-1:] == [Role.BATCH] else "element"

    def between_pauses(self) -> "PipelineModel":
        if not self.pause_secs:
            return self
        cpu = self.process_cpu_secs
        if cpu is not None:  # A pause is taken to compute as much as the rest of the step.
            stages_cpu = sum(s.cpu_secs or 0.0 for s in self.stages if s.group != self.workers)
            cpu -= max(0.0, cpu - stages_cpu) * self.pause_secs / self.step_secs
        consumer_secs = self.consumer_secs - self.pause_secs * self.elements
        return replace(self, consumer_secs=consumer_secs, process_cpu_secs=cpu, pause_secs=0.0)

    def on_the_loops_side(self) -> set[str]:
        """The keys of the stages that workers cannot take over."""
        keys = {s.key for s in self.stages if s.role in (Role.SAMPLER, Role.PINNING, Role.WRAPPER)}
        for stage in self.stages:
            if stage.parent in keys:
                keys.add(stage.key)
        return keys

    def stages_in(self, group: str) -> list[StageModel]:
        return [stage for stage in self.stages if stage.group == group]

    def upstream_of(self, stage: StageModel) -> set[str]:
        keys = set(stage.inputs)
        for other in reversed(self.stages):
            if other.key in keys:
                keys.update(other.inputs)
        return keys

    def label(self, stage: StageModel) -> str:
        """Its name, with its place if another stage has the same."""
        repeated = sum(other.name == stage.name for other in self.stages) > 1
        return f"{stage.name} ({stage.location})" if repeated else stage.name

    def paced_secs(self, stage: StageModel) -> float:
        """The part of the period that it takes, given the lanes that it runs on."""
        return stage.own_secs / self.groups[stage.group].working_lanes
