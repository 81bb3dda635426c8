"""Slow code that looks rows up in tables."""

import sqlite3
from collections.abc import Iterator

import numpy as np
import torch
from PIL import Image
from torch.utils.data import (
    BatchSampler,
    DataLoader,
    Dataset,
    IterableDataset,
    RandomSampler,
    TensorDataset,
)

from benchmarks.casebook import data
from benchmarks.casebook.job import Batches, job

_FEATURES = [f"f{number}" for number in range(12)]


@job("slow_code", fix_says=r"dict|set_index|group")
def label_by_name(fixed: bool) -> Batches:
    """The whole table is searched for each image's label."""
    visits = data.table(400_000)
    names = visits["name"].sample(960, random_state=0).tolist()
    labels = dict(zip(visits["name"].tolist(), visits["label"].tolist(), strict=True))
    paths = data.image_files(len(names), 64, 64)

    class Receipts(Dataset):
        def __len__(self) -> int:
            return len(names)

        def __getitem__(self, index: int) -> tuple[np.ndarray, int]:
            if fixed:
                label = labels[names[index]]
            else:
                label = visits.loc[visits["name"] == names[index], "label"].item()  # HERE
            return np.array(Image.open(paths[index])), label

    return DataLoader(Receipts(), batch_size=16, num_workers=2)


@job("slow_code", fix_says=r"dict|set_index|group")
def history_by_query(fixed: bool) -> Batches:
    """A query finds each customer's rows anew."""
    visits = data.table(200_000)
    amounts, rows_of = visits["f0"].to_numpy(), visits.groupby("customer").indices

    class Histories(Dataset):
        def __len__(self) -> int:
            return 720

        def __getitem__(self, customer: int) -> np.ndarray:
            if fixed:
                return amounts[rows_of[customer][-8:]]
            history = visits.query("customer == @customer")  # HERE
            return history["f0"].to_numpy(copy=True)[-8:]

    return DataLoader(Histories(), batch_size=16)


@job("slow_code", fix_says=r"to_numpy|array")
def rows_by_position(fixed: bool) -> Batches:
    """pandas builds a Series for each row."""
    visits = data.table(4480)
    features, labels = visits[_FEATURES].to_numpy(), visits["label"].to_numpy()

    class Visits(Dataset):
        def __len__(self) -> int:
            return len(visits)

        def __getitem__(self, index: int) -> tuple[np.ndarray, int]:
            if fixed:
                return features[index], labels[index]
            row = visits.iloc[index]  # HERE
            values = row[_FEATURES]  # HERE
            return values.to_numpy(np.float32), row["label"]

    return DataLoader(Visits(), batch_size=64, shuffle=True)


@job("slow_code", step_secs=0.001, fix_says=r"itertuples|to_numpy")
def stream_of_rows(fixed: bool) -> Batches:
    """A stream walks a table with `iterrows`."""
    visits = data.table(50_000)

    class Visits(IterableDataset):
        def __iter__(self) -> Iterator[tuple[int, int]]:
            if fixed:
                yield from ((row.customer, row.label) for row in visits.itertuples())
                return
            for _, row in visits.iterrows():  # HERE
                yield row["customer"], row["label"]

    return DataLoader(Visits(), batch_size=512)


@job("slow_code", step_secs=0.001, epochs=3, fix_says=r"__getitems__|BatchSampler|whole batch")
def tensors_row_by_row(fixed: bool) -> Batches:
    """Rows of tensors in memory are taken one by one, and stacked again."""
    visits = data.table(45_000)
    columns = [visits[_FEATURES], visits["customer"], visits["label"]]
    rows = TensorDataset(*(torch.tensor(column.to_numpy()) for column in columns))
    if fixed:
        batches = BatchSampler(RandomSampler(rows), 1024, drop_last=False)
        return DataLoader(rows, sampler=batches, batch_size=None)
    return DataLoader(rows, batch_size=1024, shuffle=True)


@job("slow_code", fix_says=r"dict|group")
def positives_by_scan(fixed: bool) -> Batches:
    """Every label is compared, to find another sample of the anchor's class."""
    rng = np.random.default_rng(0)
    labels, embeddings = rng.integers(0, 2000, 2_000_000), data.floats(1000, 64)
    members = np.split(np.argsort(labels), np.cumsum(np.bincount(labels)))

    class Pairs(Dataset):
        def __len__(self) -> int:
            return 1440

        def __getitem__(self, index: int) -> tuple[np.ndarray, np.ndarray]:
            if fixed:
                return self.pair(index, members[labels[index]])
            same_class = np.where(labels == labels[index])[0]  # HERE
            return self.pair(index, same_class)

        def pair(self, anchor: int, candidates: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
            return embeddings[anchor % 1000], embeddings[rng.choice(candidates) % 1000]

    return DataLoader(Pairs(), batch_size=16)


@job("slow_code", fix_says=r"default_rng|Generator")
def negatives_without_replacement(fixed: bool) -> Batches:
    """numpy's legacy `choice` shuffles the whole catalogue to draw five products."""
    products, rng = 100_000, np.random.default_rng(0)

    class Clicks(Dataset):
        def __len__(self) -> int:
            return 1760

        def __getitem__(self, index: int) -> tuple[int, np.ndarray]:
            if fixed:
                return index, rng.choice(products, 5, replace=False)
            negatives = np.random.choice(products, 5, replace=False)  # HERE
            return index, negatives

    return DataLoader(Clicks(), batch_size=32, num_workers=2)


@job("slow_code")
def query_without_index(fixed: bool) -> Batches:
    """The database reads the whole table for each key."""
    visits = data.table(60_000)
    database = sqlite3.connect(data.folder() / "visits.db")
    visits.to_sql("visits", database, index=False)
    if fixed:
        database.execute("CREATE INDEX by_name ON visits (name)")
    names, query = visits["name"][:320].tolist(), "SELECT f0, f1, f2 FROM visits WHERE name = ?"

    class Visits(Dataset):
        def __len__(self) -> int:
            return len(names)

        def __getitem__(self, index: int) -> torch.Tensor:
            rows = database.execute(query, [names[index]]).fetchall()  # HERE
            return torch.tensor(rows[0])

    return DataLoader(Visits(), batch_size=4, shuffle=True)


@job("slow_code", fix_says=r"with_format")
def arrow_rows_as_lists(fixed: bool) -> Batches:
    """Arrow's numbers become Python lists, on their way to becoming arrays again."""
    import datasets  # It takes seconds to import, and few jobs need it.

    stored = datasets.Dataset.from_dict({"signal": data.floats(200, 16_000)})
    rows = stored.with_format("numpy") if fixed else stored

    class Signals(Dataset):
        def __len__(self) -> int:
            return 2400

        def __getitem__(self, index: int) -> np.ndarray:
            signal = rows[index % len(rows)]["signal"]  # HERE
            return np.array(signal, np.float32)  # HERE

    return DataLoader(Signals(), batch_size=32)
