"""Slow code that builds items and batches from what is already in memory."""

import copy

import numpy as np
import torch
from torch.utils.data import DataLoader, Dataset

from benchmarks.casebook import data
from benchmarks.casebook.job import Batches, job


@job("slow_code", fix_says=r"stack|np\.array|from_numpy")
def tensor_of_arrays(fixed: bool) -> Batches:
    """`torch.tensor` reads a list of arrays number by number."""
    spectra = list(data.floats(3520, 40, 100))

    def collate(arrays: list[np.ndarray]) -> torch.Tensor:
        if fixed:
            return torch.from_numpy(np.stack(arrays))
        return torch.tensor(arrays)  # HERE

    return DataLoader(spectra, batch_size=64, shuffle=True, collate_fn=collate)


@job("slow_code", fix_says=r"from_numpy|tolist")
def tensor_through_lists(fixed: bool) -> Batches:
    """An array goes through Python lists to become a tensor."""
    readings = data.floats(20_000, 64)

    class Windows(Dataset):
        def __len__(self) -> int:
            return 1280

        def __getitem__(self, index: int) -> torch.Tensor:
            window = readings[index : index + 256]
            if fixed:
                return torch.from_numpy(window)
            return torch.tensor(window.tolist())  # HERE

    return DataLoader(Windows(), batch_size=16, shuffle=True, num_workers=2)


@job("slow_code", fix_says=r"once|list")
def batch_grown_by_concatenation(fixed: bool) -> Batches:
    """All the points so far are copied for each cloud that joins the batch."""
    points = data.floats(4000, 6)
    clouds = [points[: 1000 + number % 1000] for number in range(9600)]

    def collate(items: list[np.ndarray]) -> tuple[np.ndarray, list[int]]:
        sizes = [len(cloud) for cloud in items]
        if fixed:
            return np.concatenate(items), sizes
        merged = np.empty((0, 6), np.float32)
        for cloud in items:
            merged = np.append(merged, cloud, axis=0)  # HERE
        return merged, sizes

    return DataLoader(clouds, batch_size=192, shuffle=True, collate_fn=collate)


@job("slow_code", fix_says=r"[Cc]opy")
def annotations_copied_deeply(fixed: bool) -> Batches:
    """A whole annotation is copied so that one field of it can be changed."""
    annotations = [data.annotation(number, objects=100) for number in range(200)]

    class Boxes(Dataset):
        def __len__(self) -> int:
            return 3200

        def __getitem__(self, index: int) -> np.ndarray:
            stored = annotations[index % len(annotations)]
            if fixed:
                return self.targets(dict(stored))
            annotation = copy.deepcopy(stored)  # HERE
            return self.targets(annotation)

        def targets(self, annotation: dict) -> np.ndarray:
            objects = annotation.pop("objects")
            return np.array([found["box"] for found in objects if not found["crowd"]])

    return DataLoader(Boxes(), batch_size=32)


@job("slow_code")
def statistics_for_each_item(fixed: bool) -> Batches:
    """The mean and deviation of the whole series are worked out again for each window."""
    series = data.floats(40_000, 8)
    known = series.mean(axis=0), series.std(axis=0)

    class Windows(Dataset):
        def __len__(self) -> int:
            return 1920

        def statistics(self) -> tuple[np.ndarray, np.ndarray]:
            return series.mean(axis=0), series.std(axis=0)  # HERE

        def __getitem__(self, index: int) -> np.ndarray:
            mean, deviation = known if fixed else self.statistics()
            return (series[index : index + 96] - mean) / deviation

    return DataLoader(Windows(), batch_size=16, shuffle=True, num_workers=2)
