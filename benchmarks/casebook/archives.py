"""Slow code that reads items out of archives and other containers."""

import functools
import io
import json
import random
import tarfile
import zipfile
from pathlib import Path

import h5py
import numpy as np
from PIL import Image
from torch.utils.data import DataLoader, Dataset

from benchmarks.casebook import data
from benchmarks.casebook.job import Batches, job


def _tar(mode: str, members: dict[str, bytes]) -> Path:
    path = data.folder() / "shard.tar"
    with tarfile.open(path, mode) as archive:
        for name, content in members.items():
            member = tarfile.TarInfo(name)
            member.size = len(content)
            archive.addfile(member, io.BytesIO(content))
    return path


@job("slow_code", fix_says=r"once")
def hdf5_opened_for_each_item(fixed: bool) -> Batches:
    path = data.folder() / "beats.h5"
    with h5py.File(path, "w") as file:
        file["signal"] = data.floats(10_240, 180)

    class Heartbeats(Dataset):
        def __len__(self) -> int:
            return 10_240

        @functools.cached_property
        def signals(self) -> h5py.Dataset:
            return h5py.File(path, "r")["signal"]

        def __getitem__(self, index: int) -> np.ndarray:
            if fixed:
                return self.signals[index]
            with h5py.File(path, "r") as file:  # HERE
                return file["signal"][index]  # HERE

    return DataLoader(Heartbeats(), batch_size=128, shuffle=True, num_workers=2)


@job("slow_code", fix_says=r"chunk")
def hdf5_in_large_chunks(fixed: bool) -> Batches:
    """A compressed chunk of 256 images is unpacked for each image."""
    pixels = np.asarray(data.picture(32, 32 * 256)).reshape(256, 32, 32, 3)
    path, chunks = data.folder() / "images.h5", (1 if fixed else 256, 32, 32, 3)
    with h5py.File(path, "w") as file:
        stored = np.concatenate([pixels] * 32)
        file.create_dataset("images", data=stored, chunks=chunks, compression=1)
    images = h5py.File(path, "r")["images"]
    chosen = random.Random(0).sample(range(len(images)), 880)

    class Thumbnails(Dataset):
        def __len__(self) -> int:
            return len(chosen)

        def __getitem__(self, index: int) -> np.ndarray:
            image = images[chosen[index]]  # HERE
            return image / np.float32(255)

    return DataLoader(Thumbnails(), batch_size=8)


@job("slow_code", fix_says=r"once")
def zip_opened_for_each_item(fixed: bool) -> Batches:
    """Opening a zip file reads the list of all its members."""
    path = data.folder() / "faces.zip"
    with zipfile.ZipFile(path, "w") as archive:
        for number in range(2000):
            archive.writestr(f"{number}.jpg", data.encoded(64, 64))

    class Faces(Dataset):
        def __len__(self) -> int:
            return 480

        @functools.cached_property
        def archive(self) -> zipfile.ZipFile:
            return zipfile.ZipFile(path)

        def __getitem__(self, index: int) -> np.ndarray:
            if fixed:
                content = self.archive.read(f"{index}.jpg")
            else:
                with zipfile.ZipFile(path) as archive:  # HERE
                    content = archive.read(f"{index}.jpg")
            return np.array(Image.open(io.BytesIO(content)))

    return DataLoader(Faces(), batch_size=8, shuffle=True, num_workers=2)


@job("slow_code", fix_says=r"[Uu]npack|[Ee]xtract|[Dd]ecompress|uncompressed")
def shuffled_compressed_tar(fixed: bool) -> Batches:
    """Each step backwards in a gzip stream unpacks it again from the start."""
    articles = {f"{n}.txt": text.encode() for n, text in enumerate(data.texts(640, 4000))}
    archive = tarfile.open(_tar("w" if fixed else "w:gz", articles))  # noqa: SIM115
    members = archive.getmembers()

    class Articles(Dataset):
        def __len__(self) -> int:
            return len(members)

        def __getitem__(self, index: int) -> np.ndarray:
            content = archive.extractfile(members[index]).read()  # HERE
            return np.frombuffer(content[:512], np.uint8).astype(np.int64)

    return DataLoader(Articles(), batch_size=8, shuffle=True)


@job("slow_code", fix_says=r"getmembers|TarInfo|dict")
def tar_members_by_name(fixed: bool) -> Batches:
    """tarfile goes through all its members to find one by name."""
    captions = {f"{n}.txt": text.encode() for n, text in enumerate(data.texts(12_000, 100))}
    archive = tarfile.open(_tar("w", captions))  # noqa: SIM115
    members = {member.name: member for member in archive.getmembers()}

    class Captions(Dataset):
        def __len__(self) -> int:
            return 6400

        def __getitem__(self, index: int) -> str:
            member = members[f"{index}.txt"] if fixed else f"{index}.txt"
            file = archive.extractfile(member)  # HERE
            return file.read().decode()

    return DataLoader(Captions(), batch_size=64, shuffle=True)


@job("slow_code", fix_says=r"once")
def npz_read_for_each_item(fixed: bool) -> Batches:
    """What `np.load` gives looks like a dict of arrays, but each look-up reads a whole array."""
    path = data.folder() / "features.npz"
    np.savez(path, features=data.floats(4000, 256))
    arrays = dict(np.load(path)) if fixed else np.load(path)

    class Features(Dataset):
        def __len__(self) -> int:
            return 960

        def __getitem__(self, index: int) -> np.ndarray:
            return arrays["features"][index].copy()  # HERE

    return DataLoader(Features(), batch_size=16, shuffle=True)


@job("slow_code", fix_says=r"mmap")
def volume_read_for_a_slice(fixed: bool) -> Batches:
    """A whole scan is read, and one slice of it is kept."""
    path = data.folder() / "scan.npy"
    np.save(path, data.floats(256, 128, 128))

    class Slices(Dataset):
        def __len__(self) -> int:
            return 1280

        def __getitem__(self, index: int) -> np.ndarray:
            if fixed:
                return np.array(np.load(path, mmap_mode="r")[index % 256])
            volume = np.load(path)  # HERE
            return volume[index % 256].copy()

    return DataLoader(Slices(), batch_size=16, shuffle=True, num_workers=2)


@job("slow_code", fix_says=r"once")
def json_parsed_for_each_item(fixed: bool) -> Batches:
    """The annotations of every image are parsed, to get those of one."""
    annotations = [data.annotation(number, objects=4) for number in range(400)]
    path = data.folder() / "annotations.json"
    path.write_text(json.dumps(annotations))

    class Boxes(Dataset):
        def __len__(self) -> int:
            return len(annotations)

        def __getitem__(self, index: int) -> np.ndarray:
            if fixed:
                annotation = annotations[index]
            else:
                with open(path) as file:
                    annotation = json.load(file)[index]  # HERE
            return np.array([found["box"] for found in annotation["objects"]])

    return DataLoader(Boxes(), batch_size=8)
