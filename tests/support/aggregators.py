"""An aggregator as a user would write one for another monitoring service."""

from collections import Counter, defaultdict

import statsagg as sa


class Listener(sa.StatsAggregator):
    def __init__(self):
        self.histograms, self.scalars, self.counters = defaultdict(list), {}, Counter()

    def add_to_histogram(self, name, values, global_step=None):
        self.histograms[name].extend(values)

    def add_scalar(self, name, value, global_step=None):
        self.scalars[name] = value

    def increment_counter(self, name, label, value=1):
        self.counters[name, label] += value
