"""Makes the jobs' data, the same in every run. Files last until the process exits."""

import atexit
import collections
import functools
import io
import re
import shutil
import string
import sysconfig
import tempfile
import wave
from pathlib import Path

import numpy as np
import pandas as pd
from PIL import Image
from tokenizers import Tokenizer, models, normalizers, pre_tokenizers

SAMPLE_RATE = 44_100
_DISTINCT_FILES = 4  # A copy costs as much to decode as a new file, and far less to make.


@functools.cache
def _root() -> str:
    root = tempfile.mkdtemp(prefix="casebook-")
    atexit.register(shutil.rmtree, root, ignore_errors=True)
    return root


def folder() -> Path:
    """A new, empty directory."""
    return Path(tempfile.mkdtemp(dir=_root()))


def floats(*shape: int) -> np.ndarray:
    return np.random.default_rng(0).standard_normal(shape, dtype=np.float32)


def picture(width: int, height: int, seed: int = 0) -> Image.Image:
    """Smooth patches with a little grain, which compress about as well as a photograph."""
    rng = np.random.default_rng(seed)
    patches = rng.integers(0, 248, (height // 24 + 1, width // 24 + 1, 3), dtype=np.uint8)
    smooth = Image.fromarray(patches).resize((width, height), Image.Resampling.BILINEAR)
    grain = rng.integers(0, 8, (height, width, 1), dtype=np.uint8)
    return Image.fromarray(np.asarray(smooth) + grain)


@functools.cache
def encoded(width: int, height: int, kind: str = "jpeg", seed: int = 0) -> bytes:
    """The contents of a "jpeg" or a "png" file."""
    file = io.BytesIO()
    picture(width, height, seed).save(file, kind, quality=80, compress_level=1)
    return file.getvalue()


def _files(contents: list[bytes], count: int, suffix: str) -> list[Path]:
    directory = folder()
    paths = [directory / f"{number}.{suffix}" for number in range(len(contents))]
    for path, content in zip(paths, contents, strict=True):
        path.write_bytes(content)
    return [paths[number % len(paths)] for number in range(count)]


def image_files(count: int, width: int, height: int, kind: str = "jpeg") -> list[Path]:
    contents = [encoded(width, height, kind, seed) for seed in range(_DISTINCT_FILES)]
    return _files(contents, count, kind)


def wav_files(count: int, secs: float) -> list[Path]:
    """Tones in noise, as 16-bit mono."""
    times = np.arange(int(secs * SAMPLE_RATE)) / SAMPLE_RATE
    contents = []
    for number in range(_DISTINCT_FILES):
        sound = 8000 * np.sin(2 * np.pi * 110 * (number + 1) * times) + 900 * floats(len(times))
        file = io.BytesIO()
        with wave.open(file, "wb") as writer:
            writer.setparams((1, 2, SAMPLE_RATE, 0, "NONE", ""))
            writer.writeframes(sound.astype("<i2").tobytes())
        contents.append(file.getvalue())
    return _files(contents, count, "wav")


@functools.cache
def _corpus() -> str:
    sources = sorted(Path(sysconfig.get_path("stdlib")).glob("*.py"))
    text = "".join(path.read_text("utf-8", "replace") for path in sources)
    return " ".join(text.split())


def texts(count: int, length: int) -> list[str]:
    """Passages of `length` characters from the source of Python's standard library."""
    corpus = _corpus()
    passages = [corpus[at : at + length] for at in range(0, len(corpus) - length, length)]
    return [passages[number % len(passages)] for number in range(count)]


@functools.cache
def words() -> list[str]:
    """The words of the passages in lower case, the commonest first."""
    counts = collections.Counter(re.findall("[a-z]+", _corpus().lower()))
    return [word for word, _ in counts.most_common()]


@functools.cache
def tokenizer_file() -> str:
    """The path of a WordPiece tokenizer like BERT's, for the passages."""
    letters = string.ascii_lowercase + string.digits
    pieces = ["[PAD]", "[UNK]", "[MASK]", *letters, *string.punctuation, *words()]
    pieces += [f"##{piece}" for piece in [*letters, *words()[:2000]]]
    vocabulary = {piece: number for number, piece in enumerate(dict.fromkeys(pieces))}
    tokenizer = Tokenizer(models.WordPiece(vocabulary))
    tokenizer.normalizer = normalizers.BertNormalizer()
    tokenizer.pre_tokenizer = pre_tokenizers.BertPreTokenizer()
    path = str(folder() / "tokenizer.json")
    tokenizer.save(path)
    return path


def table(rows: int) -> pd.DataFrame:
    """Visits by 5,000 customers: a unique name, a customer, a label, and features f0 to f11."""
    rng = np.random.default_rng(0)
    return pd.DataFrame(
        {
            "name": [f"visit-{number:07d}" for number in range(rows)],
            "customer": rng.integers(0, 5000, rows),
            "label": rng.integers(0, 10, rows),
            **{f"f{number}": column for number, column in enumerate(floats(12, rows))},
        }
    )


def annotation(number: int, objects: int) -> dict:
    """What a detection data set says of one image."""
    boxes = np.random.default_rng(number).integers(0, 400, (objects, 4)).tolist()
    found = [{"box": box, "category": box[0] % 80, "crowd": False} for box in boxes]
    return {"id": number, "file": f"{number:08d}.jpg", "objects": found}
