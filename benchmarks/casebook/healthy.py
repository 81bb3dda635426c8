"""Jobs that hardly wait for data, though many look as if they might. They ignore `fixed`."""

import functools
import json
from collections.abc import Iterator

import numpy as np
import torch
from PIL import Image
from tokenizers import Tokenizer
from torch.utils.data import DataLoader, Dataset, IterableDataset, TensorDataset, get_worker_info

import statsagg as sa
from benchmarks.casebook import data
from benchmarks.casebook.job import Batches, job
from benchmarks.casebook.workers import Augmented, Bucket


@job(None, step_secs=0.1)
def augmenting_behind_the_step(fixed: bool) -> Batches:
    photos = Augmented(data.image_files(640, 256, 256))
    return DataLoader(photos, batch_size=16, shuffle=True, num_workers=2)


@job(None, step_secs=0.08)
def tiny_batches_with_a_slow_step(fixed: bool) -> Batches:
    """The hand-over is nearly all of the wait, and the wait is nearly nothing."""
    rows = TensorDataset(torch.rand(96, 4), torch.randint(2, (96,)))
    return DataLoader(rows, batch_size=2, num_workers=2)


@job(None, step_secs=0.04)
def cheap_items_without_workers(fixed: bool) -> Batches:
    rows = TensorDataset(torch.rand(1280, 32), torch.randint(10, (1280,)))
    return DataLoader(rows, batch_size=16, shuffle=True)


@job(None, step_secs=0.08, pause_every=12, pause_secs=1.0)
def pauses_for_checkpoints(fixed: bool) -> Batches:
    """The loop stops now and then, which is no stall of the pipeline."""
    return DataLoader(Augmented(data.image_files(256, 256, 256)), batch_size=8, num_workers=2)


@job(None, step_secs=0.1)
def bounded_cache_warming_up(fixed: bool) -> Batches:
    """Memory rises until the cache is full, a third of the way through, and then stays level."""
    paths = data.image_files(640, 320, 320)

    @functools.lru_cache(maxsize=100)
    def decode(index: int) -> np.ndarray:
        return np.array(Image.open(paths[index]))

    class Cached(Dataset):
        def __len__(self) -> int:
            return len(paths)

        def __getitem__(self, index: int) -> np.ndarray:
            return decode(index)[:128, :128].copy()

    return DataLoader(Cached(), batch_size=16, shuffle=True, num_workers=2)


@job(None, step_secs=0.1)
def stream_of_even_shards(fixed: bool) -> Batches:
    tokenizer = Tokenizer.from_file(data.tokenizer_file()).compile()
    lines = [json.dumps({"text": text}) + "\n" for text in data.texts(1280, 1500)]
    paths = [data.folder() / "part.jsonl" for _ in range(4)]
    for number, path in enumerate(paths):
        path.write_text("".join(lines[number::4]))

    class Documents(IterableDataset):
        def __iter__(self) -> Iterator[np.ndarray]:
            worker = get_worker_info()
            for path in paths[worker.id :: worker.num_workers]:
                with open(path) as file:
                    for line in file:
                        yield np.resize(tokenizer.encode(json.loads(line)["text"]).ids, 128)

    return DataLoader(Documents(), batch_size=32, num_workers=2)


@job(None, step_secs=0.12, epochs=3)
def several_epochs_with_lasting_workers(fixed: bool) -> Batches:
    photos = Augmented(data.image_files(48, 256, 256))
    return DataLoader(photos, batch_size=4, shuffle=True, num_workers=2, persistent_workers=True)


@job(None, step_secs=0.2, epochs=2)
def long_epochs_with_new_workers(fixed: bool) -> Batches:
    """The workers start again for each epoch, which is too little to matter."""
    return DataLoader(Augmented(data.image_files(44, 256, 256)), batch_size=4, num_workers=2)


@job(None, step_secs=0.1)
def latency_hidden_by_many_workers(fixed: bool) -> Batches:
    """There are more workers than cores, and they are right to be there."""
    return DataLoader(Bucket(160, 0.015), batch_size=4, num_workers=4)


@job(None, step_secs=0.1)
def slow_idiom_behind_the_step(fixed: bool) -> Batches:
    """The table is scanned for each item, but the loop never waits for it."""
    visits = data.table(20_000)

    class Histories(Dataset):
        def __len__(self) -> int:
            return 640

        def __getitem__(self, customer: int) -> float:
            return visits[visits["customer"] == customer]["f0"].sum()

    return DataLoader(Histories(), batch_size=16, num_workers=2)


@job(None, step_secs=0.1)
def items_of_uneven_cost(fixed: bool) -> Batches:
    """A few images are much larger than the rest, and prefetching covers them."""
    small, large = data.image_files(320, 160, 160), data.image_files(1, 1280, 960)

    class Mixed(Dataset):
        def __len__(self) -> int:
            return len(small)

        def __getitem__(self, index: int) -> np.ndarray:
            path = large[0] if index % 37 == 36 else small[index]
            return np.array(Image.open(path).resize((128, 128)))

    return DataLoader(Mixed(), batch_size=8, num_workers=2, prefetch_factor=4)


@job(None, step_secs=0.03)
def threads_with_a_strict_filter(fixed: bool) -> Batches:
    """Nine records in ten are dropped on purpose."""
    bucket = Bucket(8000, 0.004)
    keys = sa.Dataset.range(len(bucket)).filter(lambda key: key % 10 == 0)
    return keys.map(bucket.__getitem__, num_parallel_calls=4).batch(8).prefetch(4)


@job(None, step_secs=0.02)
def plain_generator(fixed: bool) -> Batches:
    tokens = np.random.default_rng(0).integers(0, 30_000, 500_000)
    starts = np.random.default_rng(1).integers(0, len(tokens) - 128, (150, 16))
    return (np.stack([tokens[start : start + 128] for start in batch]) for batch in starts)
