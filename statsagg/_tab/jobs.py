"""Groups TensorBoard's runs into jobs, and follows the records of one."""

import os
from pathlib import Path
from typing import Any, NamedTuple

from tensorboard import plugin_util

from statsagg._diagnosis.record_index import History, RecordIndex
from statsagg._formats import record
from statsagg._schema.places import job_of_run
from statsagg_writers.reader import own_event_files


class Job(NamedTuple):
    directories: list[str]
    began: float


def find_jobs(context: Any, environ: dict[str, Any]) -> dict[str, Job]:
    """By name. TensorBoard knows which runs carry our marker, so no other run's files are read."""
    marked = context.data_provider.list_tensors(
        plugin_util.context(environ),
        experiment_id=plugin_util.experiment_id(environ),
        plugin_name=record.PLUGIN,
    )
    # Only the Python loader has a multiplexer, and only it takes --logdir_spec.
    paths = context.multiplexer.RunPaths() if context.multiplexer else {}
    jobs: dict[str, Job] = {}
    for run, markers in sorted(marked.items()):
        name = job_of_run(run.replace(os.sep, "/"))
        directory = paths.get(run) or os.path.join(os.path.expanduser(context.logdir), run)
        began = max(marker.max_wall_time or 0.0 for marker in markers.values())
        known = jobs.get(name, Job([], began))
        jobs[name] = Job([*known.directories, directory], max(began, known.began))
    return jobs


class Follower:
    """Reads only what has been added to a job's files. Not thread-safe."""

    def __init__(self) -> None:
        self._index = RecordIndex()
        self.state: tuple[tuple[Path, int, int], ...] = ()
        """Changes whenever a file does."""
        self.histories: list[History] = []

    def update(self, job: Job) -> None:
        files = [file for run in job.directories for file in own_event_files(Path(run))]
        state = tuple((file, (status := file.stat()).st_ino, status.st_size) for file in files)
        if state != self.state:
            self._index.update(files, lambda share: None)
            self.state, self.histories = state, self._index.histories()

    @property
    def damage(self) -> list[str]:
        """A file that ends inside a record is normal while it is written."""
        return [damage.message for damage in self._index.damage if not damage.torn]
