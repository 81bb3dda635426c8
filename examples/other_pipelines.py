"""Watches a Grain pipeline and a Hugging Face iterable dataset, both over local files.

    python examples/other_pipelines.py

`watch` finds the functions in each, and times them on whichever thread or process runs them.
"""

import json
import random
import tempfile
import zlib
from pathlib import Path

import datasets
import grain
import numpy as np
from absl import flags

import statsagg as sa

FILES, LINES = 8, 128


def token_ids(text):
    return np.array([zlib.crc32(word.encode()) % 50_000 for word in text.split()])


def parse(line):
    return json.loads(line)["text"]


def grain_pipeline(paths):
    lines = [line for path in paths for line in path.read_text().splitlines()]
    pipeline = (
        grain.MapDataset.source(lines)
        .shuffle(seed=0)
        .map(parse)
        .map(token_ids)
        .batch(16)
        .to_iter_dataset(grain.ReadOptions(num_threads=1, prefetch_buffer_size=4))
        .mp_prefetch(grain.MultiprocessingOptions(num_workers=1))
    )
    return sa.watch(pipeline, name="grain")


def tokenize(row):
    return {"ids": token_ids(row["text"])}


def hugging_face_pipeline(paths, cache):
    rows = datasets.IterableDataset.from_json(list(map(str, paths)), cache_dir=str(cache))
    pipeline = rows.map(tokenize, remove_columns="text").batch(16)
    return sa.watch(pipeline, name="hugging_face")


def write_corpus(directory):
    words = random.Random(0)
    paths = [directory / f"{number}.jsonl" for number in range(FILES)]
    for path in paths:
        texts = (" ".join(f"w{words.randrange(999)}" for _ in range(500)) for _ in range(LINES))
        path.write_text("".join(json.dumps({"text": text}) + "\n" for text in texts))
    return paths


if __name__ == "__main__":
    flags.FLAGS.mark_as_parsed()  # Grain reads flags, and expects `absl.app.run` otherwise.
    with tempfile.TemporaryDirectory() as scratch:
        files = write_corpus(Path(scratch))
        for batches in (grain_pipeline(files), hugging_face_pipeline(files, Path(scratch))):
            print(f"\n{sum(1 for _ in batches)} batches")
            for tag, times in batches.aggregator.snapshot().histograms.items():
                print(f"  {tag}: {times.count}")
            print(sa.diagnose(batches.aggregator))
