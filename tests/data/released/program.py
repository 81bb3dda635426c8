"""A program written against the first release. It must run, unchanged, on every later one."""

import copy
import json
import pickle
import time

from torch.utils.data import DataLoader, Dataset

import statsagg as sa


def read(index):
    time.sleep(0.01)
    return index


@sa.stage
def decode(index):
    return read(index)


class Rows(Dataset):
    def __init__(self, transform):
        self.transform = transform

    def __len__(self):
        return 48

    def __getitem__(self, index):
        return self.transform(index)


train = sa.watch(DataLoader(Rows(read), 4, num_workers=1, collate_fn=sum), "runs", name="train")
validation = sa.watch(DataLoader(Rows(abs), 8), logdir="runs", name="val")
assert train.aggregator is validation.aggregator
assert isinstance(train, DataLoader) and isinstance(train.aggregator, sa.PushAggregator)
assert (len(train), train.batch_size, len(list(validation))) == (12, 4, 6)
for step, _ in enumerate(train):
    train.aggregator.set_step(step)
train.aggregator.flush()

for source in train.aggregator, sa.gather(train.aggregator), "runs":
    report = sa.diagnose(source, pipeline="train", wait_threshold=0.1)
    assert (report.input_bound, report.bottleneck.name) == (True, "read")
    assert (report.bottleneck.role, report.bottleneck.group) == ("transform", "workers")
    assert report.bottleneck.type is sa.BottleneckType.SLOW_TRANSFORMATION_WITH_PARALLEL_VERSION
    assert report.predict(num_workers=2) > report.throughput > 0
    assert report.pipelines == ["train", "val"] and report.advice[0] in str(report)
    found = json.loads(json.dumps(report.to_dict()))
    assert (found["kind"], found["unit"], found["version"]) == ("dataloader", "batch", 1)
    assert found["settings"]["num_workers"] == found["what_if"]["current"] == 1
snapshot = pickle.loads(pickle.dumps(train.aggregator.snapshot()))
assert snapshot.histograms["train::read::execution_time"].count == 48
assert snapshot.histograms["val::consumer::bytes_produced"].sum == 48 * 8
train.aggregator.close()

stats = sa.PullAggregator()
remade = sa.watch(DataLoader(Rows(decode), 16), aggregator=stats)
assert remade.aggregator is stats
list(type(remade)(remade.dataset, 16)), list(copy.copy(remade))
assert stats.snapshot().histograms["decode::execution_time"].count == 96

stats = sa.StatsAggregatorV1()
list(sa.watch(map(sa.stage(read, aggregator=stats), range(9)), aggregator=stats, name="rows"))
numbers = sa.Dataset.range(9).map(read, 2).apply(sa.latency_stats("here")).batch(3)
list(numbers.with_options(sa.StatsOptions(aggregator=stats)))
assert sa.diagnose(stats, pipeline="rows").bottleneck.name == "read"
assert {"here", "read::execution_time"} <= {each.tag for each in stats.encode_to_summary().value}
