"""Work that is shared badly among the workers."""

import io
import itertools
import json
import time
from collections.abc import Iterator

import numpy as np
from PIL import Image
from torch.utils.data import DataLoader, Dataset, IterableDataset, get_worker_info

from benchmarks.casebook import data
from benchmarks.casebook.job import Batches, job


def _mine(items: list) -> list:
    worker = get_worker_info()
    return items[worker.id :: worker.num_workers]


@job("idle_workers", fix_says=r"[Ss]hard|[Ss]plit")
def fewer_files_than_workers(fixed: bool) -> Batches:
    """Six workers share out two files."""
    directory, count = data.folder(), 6 if fixed else 2
    lines = [json.dumps({"text": text}) + "\n" for text in data.texts(7680, 200)]
    paths = [directory / f"part-{number}.jsonl" for number in range(count)]
    for number, path in enumerate(paths):
        path.write_text("".join(lines[number::count]))

    class Crawl(IterableDataset):
        def __iter__(self) -> Iterator[str]:
            for path in _mine(paths):
                with open(path) as file:
                    while block := list(itertools.islice(file, 16)):
                        time.sleep(0.012)  # One request for a range of the file.
                        yield from (json.loads(line)["text"] for line in block)

    return DataLoader(Crawl(), batch_size=64, num_workers=6)


@job("idle_workers", fix_says=r"[Ss]hard|[Ss]plit")
def streamed_from_one_shard(fixed: bool) -> Batches:
    """A Hugging Face stream has one shard, unless it is asked for more."""
    import datasets  # It takes seconds to import, and few jobs need it.

    def decode(row: dict) -> dict:
        image = Image.open(row["path"]).rotate(10, Image.Resampling.BILINEAR)
        return {"pixels": np.array(image.reduce(2))}

    paths = [str(path) for path in data.image_files(640, 256, 256)]
    rows = datasets.Dataset.from_dict({"path": paths})
    stream = rows.to_iterable_dataset(num_shards=8 if fixed else 1).map(decode)
    return DataLoader(stream, batch_size=8, num_workers=2)


@job("repeated_reads", fix_says=r"[Ss]hard|[Ss]plit|before")
def decoded_and_then_skipped(fixed: bool) -> Batches:
    """Every worker decodes every image, and `islice` drops the other workers' shares."""
    paths = data.image_files(1280, 320, 320)

    def decode(path: str) -> np.ndarray:
        return np.array(Image.open(path).resize((256, 256), Image.Resampling.NEAREST))  # HERE

    class Photos(IterableDataset):
        def __init__(self) -> None:
            self.decode = decode

        def __iter__(self) -> Iterator[np.ndarray]:
            if fixed:
                return map(self.decode, _mine(paths))
            worker = get_worker_info()
            return itertools.islice(map(self.decode, paths), worker.id, None, worker.num_workers)

    return DataLoader(Photos(), batch_size=16, num_workers=4)


@job("repeated_reads", fix_says=r"[Ss]hard|[Ss]plit|before")
def downloaded_and_then_skipped(fixed: bool) -> Batches:
    """Every worker fetches every record, and keeps those whose key falls to it."""
    records = [json.dumps(data.annotation(number, objects=3)) for number in range(576)]

    class Client:
        def __call__(self, key: int) -> dict:
            time.sleep(0.005)  # HERE
            return json.loads(records[key])

    class Records(IterableDataset):
        def __init__(self) -> None:
            self.fetch = Client()

        def __iter__(self) -> Iterator[np.ndarray]:
            worker, keys = get_worker_info(), list(range(len(records)))
            for key in _mine(keys) if fixed else keys:
                record = self.fetch(key)
                if record["id"] % worker.num_workers == worker.id:
                    yield np.array([found["box"] for found in record["objects"]])

    return DataLoader(Records(), batch_size=8, num_workers=3)


@job("straggler", fix_says=r"in_order=False")
def one_distant_replica(fixed: bool) -> Batches:
    """One worker's server is far away, and the loop takes a batch from each worker in turn."""
    content, latency_secs = data.encoded(64, 64), [0.002, 0.002, 0.016, 0.002]

    class Replicated(Dataset):
        def __len__(self) -> int:
            return 768

        def __getitem__(self, index: int) -> np.ndarray:
            time.sleep(latency_secs[get_worker_info().id])  # HERE
            return np.array(Image.open(io.BytesIO(content)))

    return DataLoader(Replicated(), batch_size=8, num_workers=4, in_order=not fixed)


@job("straggler", fix_says=r"[Bb]alanc|[Ee]ven|[Ss]pread|[Mm]ix")
def one_heavy_shard(fixed: bool) -> Batches:
    """The long documents are all in one shard. Its worker must finish, whatever the order."""
    shards = [data.texts(160, length) for length in (1000, 9000, 1000, 1000)]
    if fixed:
        documents = list(itertools.chain(*shards))
        shards = [documents[number::4] for number in range(4)]

    class Documents(IterableDataset):
        def __iter__(self) -> Iterator[str]:
            for document in itertools.chain(*_mine(shards)):
                time.sleep(len(document) / 500_000)  # HERE
                yield document[:512]

    return DataLoader(Documents(), batch_size=8, num_workers=4)
