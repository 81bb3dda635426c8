"""Slow code that finds or reads plain files."""

import glob
import os

import numpy as np
import pandas as pd
from PIL import Image
from torch.utils.data import DataLoader, Dataset

from benchmarks.casebook import data
from benchmarks.casebook.job import Batches, job


def _frames(count: int) -> str:
    directory, (original, *_) = data.folder(), data.image_files(1, 64, 64)
    for number in range(count):
        os.link(original, directory / f"clip{number // 4:04d}_{number % 4}.jpg")
    return str(directory)


@job("slow_code", fix_says=r"once")
def folder_listed_for_each_item(fixed: bool) -> Batches:
    root = _frames(5000)
    names = sorted(os.listdir(root))

    class Frames(Dataset):
        def __len__(self) -> int:
            return 640

        def name(self, index: int) -> str:
            return sorted(os.listdir(root))[index]  # HERE

        def __getitem__(self, index: int) -> np.ndarray:
            name = names[index] if fixed else self.name(index)
            return np.array(Image.open(os.path.join(root, name)))

    return DataLoader(Frames(), batch_size=8)


@job("slow_code", fix_says=r"once")
def frames_found_by_pattern(fixed: bool) -> Batches:
    """A pattern is matched against every file in the folder, for each clip."""
    root = _frames(8000)
    every_path = sorted(glob.glob(f"{root}/*.jpg"))

    class Clips(Dataset):
        def __len__(self) -> int:
            return 440

        def __getitem__(self, index: int) -> np.ndarray:
            if fixed:
                paths = every_path[4 * index : 4 * index + 4]
            else:
                paths = sorted(glob.glob(f"{root}/clip{index:04d}_*.jpg"))  # HERE
            return np.stack([np.array(Image.open(path)) for path in paths])

    return DataLoader(Clips(), batch_size=8, num_workers=2)


@job("slow_code", fix_says=r"once|ahead of time|binary")
def csv_parsed_for_each_item(fixed: bool) -> Batches:
    """Each recording is a file of text, which is parsed whenever it is used."""
    directory, recording = data.folder(), data.floats(2000, 12)
    pd.DataFrame(recording).to_csv(directory / "recording.csv", index=False)
    np.save(directory / "recording.npy", recording)

    class Recordings(Dataset):
        def __len__(self) -> int:
            return 640

        def __getitem__(self, index: int) -> np.ndarray:
            if fixed:
                return np.load(directory / "recording.npy")
            leads = pd.read_csv(directory / "recording.csv")  # HERE
            return leads.to_numpy(np.float32)

    return DataLoader(Recordings(), batch_size=8)


@job("slow_code", fix_says=r"once|ahead of time|binary")
def points_parsed_from_text(fixed: bool) -> Batches:
    directory, points = data.folder(), data.floats(8000, 6)
    np.savetxt(directory / "chair.txt", points, fmt="%.6f", delimiter=",")
    np.save(directory / "chair.npy", points)

    class Shapes(Dataset):
        def __len__(self) -> int:
            return 480

        def __getitem__(self, index: int) -> np.ndarray:
            if fixed:
                cloud = np.load(directory / "chair.npy")
            else:
                cloud = np.loadtxt(directory / "chair.txt", np.float32, delimiter=",")  # HERE
            return cloud[np.random.randint(len(cloud), size=1024)]

    return DataLoader(Shapes(), batch_size=8, num_workers=2)
