"""Trouble in samplers, at the start of epochs, with single items, and with no items at all."""

import io
import json
import time
from collections.abc import Iterator

import numpy as np
from PIL import Image
from torch.utils.data import DataLoader, Dataset, IterableDataset, Sampler

import statsagg as sa
from benchmarks.casebook import data
from benchmarks.casebook.job import Batches, job


class Thumbnails(Dataset):
    def __init__(self, count: int) -> None:
        self.count, self.content = count, data.encoded(64, 64)

    def __len__(self) -> int:
        return self.count

    def __getitem__(self, index: int) -> np.ndarray:
        return np.array(Image.open(io.BytesIO(self.content)))


@job("slow_sampler", fix_says=r"[Ss]ampler|once")
def classes_found_for_each_batch(fixed: bool) -> Batches:
    """A sampler of 4 images from each of 4 classes searches all the labels for each class."""
    rng = np.random.default_rng(0)
    labels = rng.integers(0, 500, 150_000).tolist()
    members = np.split(np.argsort(labels), np.cumsum(np.bincount(labels)))

    class ByClass(Sampler):
        def members(self, wanted: int) -> list[int]:
            return [index for index, label in enumerate(labels) if label == wanted]  # HERE

        def __iter__(self) -> Iterator[list[int]]:
            for classes in rng.integers(0, 500, (100, 4)).tolist():
                groups = [members[one] if fixed else self.members(one) for one in classes]
                yield [int(index) for group in groups for index in rng.choice(group, 4)]

    return DataLoader(Thumbnails(len(labels)), batch_sampler=ByClass(), num_workers=2)


@job("slow_sampler", fix_says=r"[Ss]ampler|once")
def weighted_draw_for_each_index(fixed: bool) -> Batches:
    """Each draw checks and sums all the weights again."""
    rng = np.random.default_rng(0)
    weights = rng.dirichlet(np.ones(200_000))

    class Weighted(Sampler):
        def __iter__(self) -> Iterator[int]:
            if fixed:
                yield from rng.choice(len(weights), 1600, p=weights)
                return
            for _ in range(1600):
                yield rng.choice(len(weights), p=weights)  # HERE

    return DataLoader(Thumbnails(len(weights)), batch_size=16, sampler=Weighted())


@job("slow_sampler", step_secs=0.004, epochs=4, fix_says=r"[Ss]ampler|once")
def lengths_measured_for_each_epoch(fixed: bool) -> Batches:
    """Texts are grouped by length, and all are measured again at the start of each epoch."""
    texts = data.texts(28_000, 2000)

    def measure() -> list[int]:
        return [len(text.split()) for text in texts]  # HERE

    class ByLength(Sampler):
        def __init__(self) -> None:
            self.lengths = measure() if fixed else None

        def __iter__(self) -> Iterator[list[int]]:
            order = np.argsort(self.lengths or measure()).reshape(-1, 16)
            return iter(np.random.permutation(order)[:40].tolist())

    return DataLoader(texts, batch_sampler=ByLength(), num_workers=2, persistent_workers=True)


@job("startup", step_secs=0.008, epochs=5, fix_says=r"persistent_workers=True")
def index_loaded_by_each_new_worker(fixed: bool) -> Batches:
    """A worker loads the index at its first item, and the workers are new in each epoch."""
    path = data.folder() / "index.jsonl"
    path.write_text((json.dumps(data.annotation(0, objects=8)) + "\n") * 30_000)

    class Indexed(Thumbnails):
        labels: list[int] | None = None

        def __getitem__(self, index: int) -> tuple[np.ndarray, int]:
            if self.labels is None:
                with open(path) as file:
                    self.labels = [len(json.loads(line)["objects"]) for line in file]  # HERE
            return super().__getitem__(index), self.labels[index]

    return DataLoader(Indexed(160), batch_size=8, num_workers=2, persistent_workers=fixed)


@job("startup", step_secs=0.008, epochs=6, fix_says=r"persistent_workers=True")
def connecting_in_each_epoch(fixed: bool) -> Batches:
    def connect(worker: int) -> None:
        time.sleep(0.35)  # HERE

    options = {"num_workers": 2, "worker_init_fn": connect, "persistent_workers": fixed}
    return DataLoader(Thumbnails(160), batch_size=8, **options)


@job("startup", step_secs=0.004, epochs=20, fix_says=r"persistent_workers=True|num_workers=0")
def many_short_epochs(fixed: bool) -> Batches:
    """Starting and stopping the workers takes longer than the epoch."""
    return DataLoader(Thumbnails(64), batch_size=8, num_workers=4, persistent_workers=fixed)


@job("startup", step_secs=0.01, epochs=4, fix_says=r"[Bb]uffer|repeat")
def shuffle_buffer_filled_in_each_epoch(fixed: bool) -> Batches:
    """An epoch is a set number of steps, and most of it goes on filling the shuffle buffer."""
    thumbnails = Thumbnails(100_000)
    images = sa.Dataset.range(len(thumbnails)).map(thumbnails.__getitem__, name="decode")
    return images.shuffle(200 if fixed else 3000).batch(8).take(25).prefetch(2)


@job("stall", step_secs=0.005, fix_says=r"[Tt]imeout|item|index")
def one_request_hangs(fixed: bool) -> Batches:
    """One request gets no answer for seconds. With a timeout it is soon made again."""

    class Remote(Thumbnails):
        def __getitem__(self, index: int) -> np.ndarray:
            time.sleep(3.2 if index == 613 and not fixed else 0.0005)  # HERE
            return super().__getitem__(index)

    return DataLoader(Remote(1000), batch_size=8, num_workers=2)


@job("stall", step_secs=0.005, fix_says=r"item|index")
def one_huge_document(fixed: bool) -> Batches:
    """One document is hundreds of times the size of the rest, and the work is quadratic."""
    documents = [text.split() for text in data.texts(960, 400)]
    documents[700] = [f"id{number}" for number in range(12_000)]

    class Keywords(Dataset):
        def __len__(self) -> int:
            return len(documents)

        def __getitem__(self, index: int) -> int:
            words = documents[index][:500] if fixed else documents[index]
            return sum(words.count(word) == 1 for word in words)  # HERE

    return DataLoader(Keywords(), batch_size=8, num_workers=2)


@job("no_elements", step_secs=0.0, epochs=50, fix_says=r"drop_last")
def fewer_items_than_a_batch(fixed: bool) -> Batches:
    return DataLoader(Thumbnails(50), batch_size=64, drop_last=not fixed, num_workers=2)


@job("no_elements", step_secs=0.0, epochs=5, fix_says=r"[Ff]ilter|predicate")
def filter_that_keeps_nothing(fixed: bool) -> Batches:
    """The records say "train", and the filter asks for "training"."""
    lines = [json.dumps({"split": "train", "text": text}) for text in data.texts(100_000, 200)]
    wanted = "train" if fixed else "training"
    records = sa.Dataset.from_iterable(lines).map(json.loads)
    return records.filter(lambda record: record["split"] == wanted).batch(256)


@job("no_elements", step_secs=0.0, epochs=60, fix_says=r"empty|nothing|no (items|elements)")
def pattern_that_matches_nothing(fixed: bool) -> Batches:
    """The files end in ".jpeg", and the stream looks for ".jpg"."""
    directory = data.image_files(4, 64, 64)[0].parent

    class Folder(IterableDataset):
        def __iter__(self) -> Iterator[np.ndarray]:
            for path in directory.glob("*.jpeg" if fixed else "*.jpg"):
                yield np.array(Image.open(path))

    return DataLoader(Folder(), batch_size=2, num_workers=1)
