"""What `watch` and `stage` cost: on a real image loader, and for each timed call."""

import multiprocessing
import os
import random
import statistics
import tempfile
import time
import warnings
from collections import deque
from collections.abc import Callable, Iterator
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path
from typing import Any

import numpy as np
import psutil
import torch
from PIL import Image, ImageEnhance, ImageOps
from torch.utils.data import ConcatDataset, DataLoader, Dataset

import statsagg as sa
from benchmarks.harness import Row, best_secs

IMAGES, BATCH_SIZE, PAIRS, SIMULTANEOUS_PAIRS = 1024, 32, 30, 5
ITEMS, EMPTY_TRANSFORMS = 4096, 20


class Compose:
    def __init__(self, transforms: list[Callable[[Any], Any]]) -> None:
        self.transforms = transforms

    def __call__(self, value: Any) -> Any:
        for transform in self.transforms:
            value = transform(value)
        return value


class Items(Dataset[Any]):
    def __init__(self, items: list[Any], transforms: list[Callable[[Any], Any]]) -> None:
        self.items, self.transform = items, Compose(transforms)

    def __len__(self) -> int:
        return len(self.items)

    def __getitem__(self, index: int) -> Any:
        return self.transform(self.items[index])


def decode(path: Path) -> Image.Image:
    return Image.open(path).convert("RGB")


def crop(image: Image.Image) -> Image.Image:
    left, top = random.randrange(200), random.randrange(75)
    return image.resize((224, 224), Image.Resampling.BILINEAR, (left, top, left + 300, top + 300))


def flip(image: Image.Image) -> Image.Image:
    return ImageOps.mirror(image) if random.random() < 0.5 else image


def jitter(image: Image.Image) -> Image.Image:
    return ImageEnhance.Color(image).enhance(random.uniform(0.6, 1.4))


def to_tensor(image: Image.Image) -> torch.Tensor:
    return torch.from_numpy(np.array(image)).permute(2, 0, 1).float().div_(255)


IMAGE_TRANSFORMS = [decode, crop, flip, jitter, to_tensor]


def write_photos(directory: Path) -> list[Path]:
    """JPEG files of about the size of ImageNet's."""
    noise, paths = np.random.default_rng(0), [directory / f"{n}.jpg" for n in range(64)]
    for path in paths:
        pixels = noise.integers(0, 256, (94, 125, 3), dtype=np.uint8)
        Image.fromarray(pixels).resize((500, 375), Image.Resampling.BICUBIC).save(path, quality=90)
    return paths * (IMAGES // len(paths))


def epoch_secs(loader: Any) -> float:
    torch.manual_seed(0)
    start = time.perf_counter()
    for _ in loader:
        pass
    return time.perf_counter() - start


def image_loader() -> Row:
    with tempfile.TemporaryDirectory() as directory:
        images = Items(write_photos(Path(directory)), IMAGE_TRANSFORMS)
        plain = DataLoader(images, BATCH_SIZE, num_workers=2)
        costs = []
        with sa.PushAggregator(Path(directory, "logs")) as aggregator:
            watched = sa.watch(plain, aggregator=aggregator)
            epoch_secs(watched)
            for pair in range(PAIRS):
                # Taking turns to go first cancels any drift.
                secs = {
                    id(each): epoch_secs(each) for each in (plain, watched)[:: 1 - pair % 2 * 2]
                }
                costs.append(100 * (1 - secs[id(plain)] / secs[id(watched)]))
    return cost_row("a JPEG decode-and-augment loader, 2 workers", "throughput", costs)


def epoch_cpu_secs(images: Items, logdir: Path | None) -> float:
    """Of this process and its workers, with the writing of statistics."""

    def cpu_secs() -> float:
        return sum(os.times()[:4])

    warnings.filterwarnings("ignore", "This DataLoader will create")
    os.sched_setaffinity(0, {min(os.sched_getaffinity(0))})
    start, loader = cpu_secs(), DataLoader(images, BATCH_SIZE, num_workers=2)
    if logdir is None:
        epoch_secs(loader)
    else:
        with sa.PushAggregator(logdir, period_secs=60) as aggregator:  # As in a long run.
            epoch_secs(sa.watch(loader, aggregator=aggregator))
    return cpu_secs() - start


def image_loader_side_by_side() -> Row:
    """Both run at once on one core, so a host whose speed wanders slows them alike."""
    fork = multiprocessing.get_context("fork")
    with tempfile.TemporaryDirectory() as directory, ProcessPoolExecutor(2, fork) as pool:
        images = Items(3 * write_photos(Path(directory)), IMAGE_TRANSFORMS)
        costs = []
        for pair in range(SIMULTANEOUS_PAIRS):
            logdirs = None, Path(directory, str(pair))
            plain, watched = pool.map(epoch_cpu_secs, (images, images), logdirs)
            costs.append(100 * (1 - plain / watched))
    return cost_row("the same, writing once a minute, both at once on one core", "CPU time", costs)


def cost_row(what: str, of: str, costs: list[float]) -> Row:
    low, middle, high = statistics.quantiles(costs, n=4)
    spread = f"{len(costs)} pairs; quartiles {low:.1f} and {high:.1f}"
    return Row(f"`watch` on {what}", f"{middle:.1f}% of {of} ({spread})", "at most 1%", middle <= 1)


class Empty:
    def __call__(self, value: Any) -> Any:
        return value


def empty_function() -> Callable[[Any], Any]:
    return lambda value: value


def timed_call(what: str, make: Callable[[], Any]) -> Row:
    def loader(transforms: list[Any]) -> Any:
        return DataLoader(Items(list(range(ITEMS)), transforms), 64, collate_fn=len)

    transforms = [make() for _ in range(EMPTY_TRANSFORMS)]
    plain, watched = loader(transforms), sa.watch(loader(transforms))
    without, with_it = best_secs(lambda: list(plain), lambda: list(watched), rounds=15)
    return micros_row(what, (with_it - without) / (ITEMS * (EMPTY_TRANSFORMS + 1)))


def stage_call() -> Row:
    function, calls = empty_function(), range(ITEMS * EMPTY_TRANSFORMS)
    staged = sa.stage(function, aggregator=sa.PullAggregator())
    without, with_it = best_secs(
        lambda: [function(n) for n in calls], lambda: [staged(n) for n in calls], rounds=15
    )
    return micros_row("`stage` on an empty function", (with_it - without) / len(calls))


def micros_row(what: str, secs: float) -> Row:
    return Row(what, f"{secs * 1e6:.2f} µs for each timed call", "at most 1.5 µs", secs <= 1.5e-6)


def batch_row(what: str, dataset: Any, batch: object = None) -> Row:
    """Beyond the timed calls. The batch is ready-made, so that its making adds no noise."""
    plain = DataLoader(dataset, sampler=[0] * 2000, collate_fn=lambda items: batch)
    watched = sa.watch(plain)

    def steady_secs(loader: Any) -> float:
        batches = iter(loader)
        next(batches), next(batches)
        start = time.perf_counter()
        deque(batches, maxlen=0)
        return (time.perf_counter() - start) / (len(plain) - 2)

    without, with_it = map(
        min, zip(*[map(steady_secs, (plain, watched)) for _ in range(9)], strict=True)
    )
    micros = (with_it - without) * 1e6
    result = f"{micros:.0f} µs a batch, {with_it / without:.1f} times an empty plain batch"
    return Row(f"`watch` on {what}", result, "under 100 µs", micros < 100)


def epoch_row(what: str, dataset: Any) -> Row:
    plain = DataLoader(dataset, sampler=[0])
    watched = sa.watch(plain)
    without, with_it = best_secs(lambda: list(plain), lambda: list(watched))
    millis = (with_it - without) * 1e3
    return Row(f"Starting an epoch of {what}", f"{millis:.0f} ms", "under 50 ms", millis < 50)


def shape_rows() -> Iterator[Row]:
    one = Items([0], [])
    yield batch_row("a batch of two tensors", one, [torch.zeros(3), torch.zeros(3)])
    lists = {name: [list(range(2048)) for _ in range(64)] for name in ("ids", "mask")}
    yield batch_row("a batch of 128 lists of 2,048 numbers", one, lists)
    records = [{str(key): torch.zeros(3) for key in range(10)} for _ in range(1000)]
    yield batch_row("a batch of 1,000 dicts of 10 tensors", one, records)
    parts = ConcatDataset([Items([0], [empty_function(), Empty()]) for _ in range(1000)])
    what = "1,000 datasets, each with its own transforms"
    yield batch_row(what, parts)
    yield epoch_row(what, parts)


def idle_row(count: int = 200) -> Row:
    def held() -> tuple[int, int, int]:
        time.sleep(1)  # For the last writes and samples.
        process = psutil.Process()
        return process.num_threads(), process.num_fds(), process.memory_info().rss

    def used(number: int) -> Any:
        loader = DataLoader(Items(list(range(64)), [Empty(), empty_function()]), 8)
        watched = sa.watch(loader, Path(directory, str(number)))
        list(watched)
        watched.aggregator.flush()
        return watched

    with tempfile.TemporaryDirectory() as directory:
        loaders = [used(-1)]
        before = held()
        loaders += map(used, range(count))
        threads, files, memory = (now - then for now, then in zip(held(), before, strict=True))
        for each in loaders:
            each.aggregator.close()
    result = f"{threads:+} threads, {files:+} descriptors, {memory / count / 1e3:.0f} kB each"
    return Row(
        f"{count} idle loaders, each with a logdir",
        result,
        "no thread or descriptor",
        threads <= 0 >= files,
    )


def run() -> Iterator[Row]:
    yield timed_call("`watch` on an empty transform object", Empty)
    yield timed_call("`watch` on an empty transform function", empty_function)
    yield stage_call()
    yield from shape_rows()
    yield idle_row()
    yield image_loader()
    yield image_loader_side_by_side()
