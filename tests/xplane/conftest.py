import pytest

from statsagg._proto.xplane_pb2 import XSpace


class Profile:
    """A profile made by hand. Times are microseconds; add each event before those inside it."""

    def __init__(self, path):
        self.path = path
        self.space = XSpace(hostnames=["host-a"])
        self.plane = self.space.planes.add(name="/host:CPU")
        self._events, self._stats = {}, {}

    def add(self, thread, name, start, duration, **stats):
        while len(self.plane.lines) <= thread:
            self.plane.lines.add()
        event = self.plane.lines[thread].events.add(
            metadata_id=self._key(self._events, self.plane.event_metadata, name),
            offset_ps=round(start * 1e6),
            duration_ps=round(duration * 1e6),
        )
        for stat, value in stats.items():
            key = self._key(self._stats, self.plane.stat_metadata, stat)
            field = "uint64_value" if value >= 2**63 else "int64_value"
            event.stats.add(metadata_id=key, **{field: value})

    def save(self):
        self.path.write_bytes(self.space.SerializeToString())
        return self.path

    @staticmethod
    def _key(keys, metadata, name):
        if name not in keys:
            keys[name] = len(keys) + 1
            metadata[keys[name]].name = name
        return keys[name]


@pytest.fixture
def new_profile(tmp_path):
    return lambda name="made": Profile(tmp_path / f"{name}.xplane.pb")


@pytest.fixture
def profile(new_profile):
    return new_profile()
