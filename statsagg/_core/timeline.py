"""A consumer's progress over time, in bounded memory."""

from statsagg._core.clock import steady_wall
from statsagg._core.series import Progress

_POINTS = 128


class Timeline:
    """Running totals at even spacing, which widens as the run ages."""

    def __init__(self) -> None:
        self.points: tuple[Progress, ...] = ()

    def advance(self, elements: int, wait_secs: float, consumer_secs: float) -> None:
        points, now = self.points, steady_wall()
        last = points[-1] if points else Progress(now, 0, 0.0, 0.0)
        if len(points) > 1 and last.time - points[-2].time < (now - points[0].time) / _POINTS:
            points = points[:-1]
        elif len(points) > 2 * _POINTS:
            points = points[::2]
        totals = last.wait_secs + wait_secs, last.consumer_secs + consumer_secs
        self.points = (*points, Progress(now, last.elements + elements, *totals))

    def since(self, time: float) -> tuple[Progress, ...]:
        """Without the newest point, which is still moving."""
        return tuple(point for point in self.points[:-1] if point.time > time)
