"""Three ordinary loaders, from one with slow items to one with the quickest that there are."""

import os
import random
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np
import torch
from PIL import Image, ImageEnhance, ImageOps
from tokenizers import Tokenizer
from torch.nn.utils.rnn import pad_sequence
from torch.utils.data import DataLoader, Dataset, RandomSampler, TensorDataset, default_collate

from benchmarks.casebook import data

CORES = sorted(os.sched_getaffinity(0))[:2]

Maker = Callable[[int], DataLoader]
"""Makes a loader of so many batches."""


class OwnTime:
    """The CPU time inside the loaders' own functions, for one job and its workers."""

    cells: Any = np.zeros(2)
    worker = 0

    @classmethod
    def start(cls) -> None:
        cls.cells = torch.zeros(2, dtype=torch.float64).share_memory_().numpy().data

    @classmethod
    def counting(cls, function: Callable[[Any], Any]) -> Callable[[Any], Any]:
        def counted(value: Any) -> Any:
            start = time.thread_time()
            result = function(value)
            cls.cells[cls.worker] += time.thread_time() - start
            return result

        counted.__name__ = counted.__qualname__ = function.__name__
        return counted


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


def write_photos(directory: Path) -> list[Path]:
    """JPEG files of about the size of ImageNet's."""
    noise, paths = np.random.default_rng(0), [directory / f"{n}.jpg" for n in range(64)]
    for path in paths:
        pixels = noise.integers(0, 256, (94, 125, 3), dtype=np.uint8)
        Image.fromarray(pixels).resize((500, 375), Image.Resampling.BICUBIC).save(path, quality=90)
    return paths


def jpeg(directory: Path) -> Maker:
    steps = [OwnTime.counting(step) for step in (decode, crop, flip, jitter, to_tensor)]
    images = Items(write_photos(directory), steps)
    return _maker(images, 32, num_workers=2, collate_fn=OwnTime.counting(default_collate))


def tokenizing() -> Maker:
    tokenizer = Tokenizer.from_file(data.tokenizer_file()).compile()

    def tokenize(text: str) -> torch.Tensor:
        return torch.tensor(tokenizer.encode(text).ids[:512])

    def pad(items: list[torch.Tensor]) -> torch.Tensor:
        return pad_sequence(items, batch_first=True)

    texts = Items(data.texts(1000, 2000), [OwnTime.counting(tokenize)])
    return _maker(texts, 32, num_workers=2, collate_fn=OwnTime.counting(pad))


def in_memory() -> Maker:
    return _maker(TensorDataset(torch.rand(10_000, 64), torch.rand(10_000)), 256)


def _maker(dataset: Any, batch_size: int, **options: Any) -> Maker:
    def make(batches: int) -> DataLoader:
        sampler = RandomSampler(dataset, num_samples=batches * batch_size)
        return DataLoader(dataset, batch_size, sampler=sampler, worker_init_fn=_pin, **options)

    return make


def _pin(worker: int) -> None:
    """Cores differ in speed, so jobs that are compared must share them alike."""
    os.sched_setaffinity(0, {CORES[worker % len(CORES)]})
    OwnTime.worker = worker
