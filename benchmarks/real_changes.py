"""Changes of `num_workers` in pipelines that decode, augment and tokenize, to judge predictions.

Each loader is far longer than a run needs: stop after a set time. Workers must be forked.
"""

import io
import json
import random
import time
import wave
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np
import torch
from PIL import Image, ImageEnhance, ImageFilter, ImageOps
from scipy import signal
from tokenizers import Tokenizer
from torch.nn.utils.rnn import pad_sequence
from torch.utils.data import DataLoader, Dataset

from benchmarks.casebook import data

_LENGTH = 10_000_000


class Change(NamedTuple):
    what: str
    make: Callable[[int], DataLoader]  # Takes `num_workers`.
    before: int
    after: int
    step_secs: float


class Cycled(Dataset):
    """Goes round and round some sources, and transforms each."""

    def __init__(self, sources: list, transform: Callable[[Any], Any]) -> None:
        self.sources, self.transform = sources, transform

    def __len__(self) -> int:
        return _LENGTH

    def __getitem__(self, index: int) -> Any:
        return self.transform(self.sources[index % len(self.sources)])


def _augment(file: Any) -> np.ndarray:
    image = Image.open(file).convert("RGB")
    left, top = random.randrange(image.width // 4), random.randrange(image.height // 4)
    box = (left, top, left + image.width * 3 // 4, top + image.height * 3 // 4)
    image = image.resize((160, 160), Image.Resampling.BILINEAR, box)
    if random.random() < 0.5:
        image = ImageOps.mirror(image)
    return np.array(ImageEnhance.Contrast(image).enhance(random.uniform(0.7, 1.3)))


def photos(num_workers: int) -> DataLoader:
    dataset = Cycled(data.image_files(4, 500, 375), _augment)
    return DataLoader(dataset, 16, num_workers=num_workers)


def two_views(num_workers: int) -> DataLoader:
    def views(path: str) -> list[np.ndarray]:
        image = Image.open(path)
        turned = (image.rotate(random.uniform(-20, 20)) for _ in range(2))
        return [np.array(view.filter(ImageFilter.GaussianBlur(1))) for view in turned]

    dataset = Cycled(data.image_files(4, 128, 128, "png"), views)
    return DataLoader(dataset, 16, num_workers=num_workers)


def large_floats(num_workers: int) -> DataLoader:
    def normalize(path: str) -> torch.Tensor:
        pixels = torch.from_numpy(np.array(Image.open(path))).permute(2, 0, 1)
        return pixels.float().div_(255).sub_(0.45).div_(0.23)

    return DataLoader(Cycled(data.image_files(4, 384, 384), normalize), 16, num_workers=num_workers)


def numpy_batches(num_workers: int) -> DataLoader:
    dataset = Cycled(data.image_files(4, 320, 240), lambda path: _augment(path) / np.float32(255))
    return DataLoader(dataset, 16, num_workers=num_workers, collate_fn=np.stack)


def detections(num_workers: int) -> DataLoader:
    content = data.encoded(160, 160)

    def parse(line: str) -> dict[str, torch.Tensor]:
        objects = json.loads(line)["objects"]
        return {
            "image": torch.from_numpy(np.array(Image.open(io.BytesIO(content)))),
            "boxes": torch.tensor([found["box"] for found in objects]),
            "labels": torch.tensor([found["category"] for found in objects]),
            "crowd": torch.tensor([found["crowd"] for found in objects]),
        }

    lines = [json.dumps(data.annotation(number, 1 + number % 12)) for number in range(100)]
    return DataLoader(Cycled(lines, parse), 8, num_workers=num_workers, collate_fn=list)


def tokens(num_workers: int) -> DataLoader:
    tokenizer = Tokenizer.from_file(data.tokenizer_file()).compile()

    def encode(text: str) -> torch.Tensor:
        return torch.tensor(tokenizer.encode(text).ids[:512])

    def pad(items: list[torch.Tensor]) -> dict[str, torch.Tensor]:
        ids = pad_sequence(items, batch_first=True)
        return {"input_ids": ids, "attention_mask": ids != 0}

    dataset = Cycled(data.texts(1000, 2500), encode)
    return DataLoader(dataset, 32, num_workers=num_workers, collate_fn=pad)


def strings(num_workers: int) -> DataLoader:
    def clean(line: str) -> list[str]:
        words = json.loads(line)["text"].lower().split()
        return [word.strip("()[],.:'\"") for word in words if random.random() > 0.1]

    lines = [json.dumps({"text": text}) for text in data.texts(1000, 2000)]
    return DataLoader(Cycled(lines, clean), 64, num_workers=num_workers, collate_fn=list)


def spectrograms(num_workers: int) -> DataLoader:
    def analyse(path: str) -> np.ndarray:
        with wave.open(str(path)) as file:
            sound = np.frombuffer(file.readframes(file.getnframes()), "<i2") / np.float32(32768)
        frames = np.lib.stride_tricks.sliding_window_view(signal.resample_poly(sound, 1, 3), 400)
        return np.log1p(np.abs(np.fft.rfft(frames[::160] * np.hanning(400)))).astype(np.float32)

    return DataLoader(Cycled(data.wav_files(4, secs=2), analyse), 8, num_workers=num_workers)


def remote_photos(num_workers: int) -> DataLoader:
    def download(content: bytes) -> np.ndarray:
        time.sleep(random.uniform(0.003, 0.007))
        return _augment(io.BytesIO(content))

    return DataLoader(Cycled([data.encoded(400, 300)], download), 8, num_workers=num_workers)


def table_rows(num_workers: int) -> DataLoader:
    def parse(line: str) -> tuple[np.ndarray, int]:
        _, _, label, *features = line.split(",")
        return np.array(features, np.float32), int(label)

    lines = data.table(2000).to_csv(index=False, header=False).splitlines()
    return DataLoader(Cycled(lines, parse), 32, num_workers=num_workers)


CHANGES = [
    Change("JPEGs, cropped and jittered", photos, 0, 1, 0.03),
    Change("JPEGs, cropped and jittered", photos, 0, 2, 0.005),
    Change("JPEGs, cropped and jittered", photos, 1, 2, 0.005),
    Change("JPEGs, cropped and jittered", photos, 2, 4, 0.005),
    Change("JPEGs, cropped and jittered", photos, 4, 1, 0.005),
    Change("Two blurred views of a PNG", two_views, 0, 2, 0.02),
    Change("Two blurred views of a PNG", two_views, 2, 0, 0.02),
    Change("Batches of 28 MB of floats", large_floats, 0, 2, 0.01),
    Change("Batches of 28 MB of floats", large_floats, 1, 2, 0.01),
    Change("Images collated by numpy", numpy_batches, 0, 2, 0.005),
    Change("Images collated by numpy", numpy_batches, 2, 1, 0.005),
    Change("Batches of 32 small tensors", detections, 0, 2, 0.002),
    Change("Batches of 32 small tensors", detections, 2, 0, 0.002),
    Change("Batches of 32 small tensors", detections, 1, 2, 0.002),
    Change("Text, tokenized and padded", tokens, 0, 1, 0.01),
    Change("Text, tokenized and padded", tokens, 0, 2, 0.002),
    Change("Text, tokenized and padded", tokens, 2, 0, 0.01),
    Change("Lists of strings", strings, 0, 2, 0.002),
    Change("Lists of strings", strings, 2, 1, 0.002),
    Change("Spectrograms of WAV files", spectrograms, 0, 2, 0.005),
    Change("Spectrograms of WAV files", spectrograms, 4, 1, 0.005),
    Change("JPEGs after 5 ms of latency", remote_photos, 0, 2, 0.005),
    Change("JPEGs after 5 ms of latency", remote_photos, 2, 4, 0.005),
    Change("JPEGs after 5 ms of latency", remote_photos, 1, 8, 0.005),
    Change("Small batches of CSV rows", table_rows, 0, 2, 0.001),
    Change("Small batches of CSV rows", table_rows, 2, 0, 0.001),
]
