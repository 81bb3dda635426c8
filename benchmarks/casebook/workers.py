"""Too few workers, too many, and batches that cost much to hand over."""

import io
import random
import time
from pathlib import Path

import numpy as np
import torch
from PIL import Image, ImageEnhance, ImageOps
from torch.utils.data import DataLoader, Dataset

import statsagg as sa
from benchmarks.casebook import data
from benchmarks.casebook.job import Batches, job


class Augmented(Dataset):
    """Small photos, with work that is spread over several steps and none of it wasted."""

    def __init__(self, paths: list[Path]) -> None:
        self.paths = paths

    def __len__(self) -> int:
        return len(self.paths)

    def __getitem__(self, index: int) -> tuple[np.ndarray, int]:
        image = Image.open(self.paths[index]).convert("RGB")
        left, top = random.randrange(32), random.randrange(32)
        image = image.crop((left, top, left + 224, top + 224))
        image = image.rotate(random.uniform(-15, 15))
        image = ImageEnhance.Contrast(image).enhance(random.uniform(0.7, 1.3))
        image = ImageEnhance.Color(image).enhance(random.uniform(0.7, 1.3))
        return np.array(ImageOps.autocontrast(image)), index % 10


class Bucket(Dataset):
    """Thumbnails in an object store."""

    def __init__(self, count: int, latency_secs: float) -> None:
        self.count, self.latency_secs, self.content = count, latency_secs, data.encoded(64, 64)

    def __len__(self) -> int:
        return self.count

    def download(self) -> bytes:
        time.sleep(self.latency_secs * random.uniform(0.5, 1.5))  # HERE
        return self.content

    def __getitem__(self, index: int) -> np.ndarray:
        return np.array(Image.open(io.BytesIO(self.download())))


@job("too_few_workers", step_secs=0.01, fix_says=r"num_workers=[2-9]")
def augmenting_without_workers(fixed: bool) -> Batches:
    photos = Augmented(data.image_files(1120, 256, 256))
    return DataLoader(photos, batch_size=16, shuffle=True, num_workers=2 if fixed else 0)


@job("too_few_workers", step_secs=0.005, fix_says=r"num_workers=[2-9]")
def augmenting_with_one_worker(fixed: bool) -> Batches:
    photos = Augmented(data.image_files(1200, 256, 256))
    return DataLoader(photos, batch_size=16, shuffle=True, num_workers=2 if fixed else 1)


@job("too_few_workers", step_secs=0.005, fix_says=r"num_workers=([2-9]|\d\d)")
def downloading_without_workers(fixed: bool) -> Batches:
    return DataLoader(Bucket(400, 0.006), batch_size=8, num_workers=4 if fixed else 0)


@job("too_few_workers", step_secs=0.005, fix_says=r"num_workers=([3-9]|\d\d)")
def downloading_with_two_workers(fixed: bool) -> Batches:
    """The workers wait, so more of them than there are cores will help."""
    return DataLoader(Bucket(512, 0.012), batch_size=8, num_workers=8 if fixed else 2)


@job("too_few_workers", step_secs=0.005, fix_says=r"num_parallel_calls")
def downloading_on_two_threads(fixed: bool) -> Batches:
    bucket = Bucket(560, 0.01)
    keys = sa.Dataset.range(len(bucket))
    return keys.map(bucket.__getitem__, num_parallel_calls=8 if fixed else 2).batch(8).prefetch(2)


@job("too_many_workers", step_secs=0.0002, fix_says=r"num_workers=0")
def workers_for_rows_in_memory(fixed: bool) -> Batches:
    """Each of a small batch's tensors goes through shared memory."""
    rng = np.random.default_rng(0)
    users, films, ratings = (rng.integers(0, most, 8000).tolist() for most in (900, 1600, 5))

    class Ratings(Dataset):
        def __len__(self) -> int:
            return len(ratings)

        def __getitem__(self, index: int) -> dict[str, int]:
            return {"user": users[index], "film": films[index], "rating": ratings[index]}

    return DataLoader(Ratings(), batch_size=8, shuffle=True, num_workers=0 if fixed else 4)


@job("too_many_workers", step_secs=0.0005, fix_says=r"num_workers=0")
def workers_for_ready_batches(fixed: bool) -> Batches:
    """Each batch is a slice of a tensor, which costs nothing until it leaves the process."""
    tokens = torch.randint(30_000, (1_000_000,))

    class Blocks(Dataset):
        def __len__(self) -> int:
            return 1000

        def __getitem__(self, index: int) -> dict[str, torch.Tensor]:
            block = tokens[index * 512 :][: 16 * 257].view(16, 257)
            inputs, targets = block[:, :-1].clone(), block[:, 1:].clone()
            return {"inputs": inputs, "targets": targets, "mask": torch.ones_like(inputs)}

    return DataLoader(Blocks(), batch_size=None, num_workers=0 if fixed else 2)


@job("handover", fix_says=r"[Ff]ewer|[Ss]tack|[Cc]oncatenate|[Pp]ad|one tensor")
def a_tensor_for_each_field(fixed: bool) -> Batches:
    """A batch is a list of dicts of small tensors, and each tensor is handed over alone."""
    bucket = Bucket(960, 0.007)

    class Detections(Dataset):
        def __len__(self) -> int:
            return len(bucket)

        def __getitem__(self, index: int) -> dict[str, torch.Tensor]:
            boxes = torch.rand(1 + index % 9, 4)
            return {
                "image": torch.from_numpy(bucket[index]),
                "boxes": boxes,
                "areas": boxes[:, 2] * boxes[:, 3],
                "labels": torch.randint(80, (len(boxes),)),
                "image_id": torch.full((len(boxes),), index),
            }

    def joined(items: list[dict[str, torch.Tensor]]) -> dict[str, torch.Tensor]:
        return {key: torch.cat([item[key] for item in items]) for key in items[0]}

    collate = joined if fixed else list
    return DataLoader(Detections(), batch_size=16, num_workers=8, collate_fn=collate)


@job("handover", fix_says=r"[Tt]ensor|uint8|[Ss]maller")
def large_arrays_through_a_pipe(fixed: bool) -> Batches:
    """numpy batches are pickled and sent down a pipe, where tensors would be shared."""
    clip = data.floats(8, 3, 128, 128)

    class Clips(Dataset):
        def __len__(self) -> int:
            return 640

        def __getitem__(self, index: int) -> np.ndarray:
            time.sleep(0.01)  # The read from network storage.
            return clip

    collate = None if fixed else np.stack
    return DataLoader(Clips(), batch_size=8, num_workers=8, collate_fn=collate)
