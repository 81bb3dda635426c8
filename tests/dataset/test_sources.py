import gzip
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

import statsagg as sa
from statsagg import Dataset

EXAMPLES = Path(__file__).parents[1] / "data/examples"
small = st.integers(-9, 9)


@given(small, small, small.filter(bool))
def test_range(start, stop, step):
    assert list(Dataset.range(start, stop, step)) == list(range(start, stop, step))


def test_an_iterator_serves_one_pass_says_so_on_the_next_and_is_not_closed():
    numbers = (number for number in range(5))
    dataset = Dataset.from_iterable(numbers).take(2)
    assert list(dataset) == [0, 1]
    with pytest.raises(RuntimeError, match="an earlier pass has used"):
        list(dataset)
    assert next(numbers) == 2


def test_a_generator_function_is_called_for_each_pass_and_closed_after_a_break():
    closed = []

    def count_from(start):
        try:
            yield from range(start, 100)
        finally:
            closed.append(start)

    dataset = Dataset.from_generator(count_from, args=[5])
    for _ in dataset:
        break
    assert closed == [5]
    assert list(dataset.take(2)) == [5, 6]


def test_tensor_slices_keep_the_structure():
    dataset = Dataset.from_tensor_slices({"x": (np.eye(2), torch.tensor([3, 4])), "y": ["a", "b"]})
    _, second = dataset
    assert (second["x"][0].tolist(), second["x"][1].item(), second["y"]) == ([0, 1], 4, "b")


def test_pandas_is_sliced_by_position_not_by_label():
    frame = pd.DataFrame({"a": [1, 2, 3], "b": [4, 5, 6]}).iloc[[2, 0]]
    assert list(Dataset.from_tensor_slices(dict(frame))) == [{"a": 3, "b": 6}, {"a": 1, "b": 4}]
    assert [row.tolist() for row in Dataset.from_tensor_slices(frame)] == [[3, 6], [1, 4]]


@pytest.mark.parametrize(
    ("build", "error", "message"),
    [
        (lambda: Dataset.range(1.5), TypeError, "integer"),
        (lambda: Dataset.from_iterable(5), TypeError, "must be iterable, got 5"),
        (lambda: Dataset.from_generator(iter([])), TypeError, "generator must be callable"),
        (lambda: Dataset.from_tensor_slices("text"), TypeError, "no first dimension"),
        (lambda: Dataset.from_tensor_slices({1, 2}), TypeError, "no first dimension"),
        (lambda: Dataset.from_tensor_slices(np.array(1)), TypeError, "no first dimension"),
        (lambda: Dataset.from_tensor_slices(([1], [1, 2])), ValueError, r"lengths \[1, 2\]"),
        (lambda: Dataset.from_text_lines("a", encoding="klingon"), LookupError, "klingon"),
        (lambda: Dataset.from_tfrecord("a", "BZIP"), ValueError, "BZIP"),
        (lambda: Dataset.list_files("no/such/*.txt"), FileNotFoundError, r"no/such/\*.txt"),
    ],
)
def test_a_bad_source_is_refused_at_once(build, error, message):
    with pytest.raises(error, match=message):
        build()


def test_list_files_is_sorted_unless_asked_to_shuffle(tmp_path):
    (tmp_path / "folder.txt").mkdir()
    names = [f"{number:02}.txt" for number in range(20)] + ["[a].txt", "folder.txt/deep.txt"]
    for name in names:
        (tmp_path / name).touch()
    paths, pattern = [str(tmp_path / name) for name in names], tmp_path / "**/*.txt"
    assert list(Dataset.list_files([pattern, tmp_path / "0*"])) == paths
    assert list(Dataset.list_files(pattern, shuffle=False, seed=1)) == paths
    assert list(Dataset.list_files(tmp_path / "[a].txt")) == [paths[20]]
    seeded = list(Dataset.list_files(pattern, seed=1))
    assert seeded == list(Dataset.list_files(pattern, True, 1)) != sorted(seeded) == paths
    assert list(Dataset.list_files(pattern, shuffle=True)) != paths


@given(
    lines=st.lists(st.text("aé✓ \t\0\x0c\x85\u2028", max_size=3), max_size=4),
    newline=st.sampled_from(["\n", "\r\n", "\r"]),
    final_newline=st.booleans(),
    encodings=st.sampled_from(
        [("utf-8", "utf-8"), ("utf-8-sig", "utf-8"), ("utf-8-sig",) * 2, ("utf-16",) * 2]
    ),
)
def test_text_files_as_people_save_them(tmp_path_factory, lines, newline, final_newline, encodings):
    path = tmp_path_factory.getbasetemp() / "saved.txt"
    ended = lines and (final_newline or not lines[-1])
    path.write_bytes((newline.join(lines) + newline * bool(ended)).encode(encodings[0]))
    assert list(Dataset.from_text_lines([path, path], encoding=encodings[1])) == lines * 2


@pytest.mark.parametrize(
    "content",
    [
        "café".encode("cp1252"),
        "text".encode("utf-16"),
        gzip.compress(b"text", mtime=0),
        b"cut \xe2",
    ],
    ids=["cp1252", "utf-16", "gzip", "cut short"],
)
def test_text_that_does_not_decode_names_the_file_and_the_next_file_is_read(tmp_path, content):
    (tmp_path / "bad.txt").write_bytes(content)
    (tmp_path / "good.txt").write_text("fine")
    lines = iter(Dataset.from_text_lines(Dataset.list_files(tmp_path / "*")))
    with pytest.raises(ValueError, match=r"bad\.txt is not utf-8 text.*encoding="):
        next(lines)
    assert list(lines) == ["fine"]


def test_a_missing_file_fails_in_its_turn(tmp_path):
    (tmp_path / "a").write_bytes("café\n".encode("cp1252"))
    paths = [tmp_path / "a", tmp_path / "missing", str(tmp_path / "a")]
    lines = iter(Dataset.from_text_lines(paths, encoding="cp1252"))
    assert next(lines) == "café"
    with pytest.raises(FileNotFoundError, match="missing"):
        next(lines)
    assert list(lines) == ["café"]


def test_a_truncated_tfrecord_gives_its_good_records_then_an_error_then_the_next_file(tmp_path):
    whole = EXAMPLES / "examples.tfrecord"
    (tmp_path / "cut").write_bytes(whole.read_bytes()[:-5])
    expected = list(Dataset.from_tfrecord(EXAMPLES / "examples.tfrecord.gz", "GZIP"))
    records = iter(Dataset.from_tfrecord([tmp_path / "cut", whole]))
    assert [next(records) for _ in range(7)] == expected[:7]
    with pytest.raises(ValueError, match="cut"):
        next(records)
    assert list(records) == expected


def test_parsing_before_or_after_batching_gives_the_same():
    features = {"id": sa.FixedLenFeature([], np.int64, -1), "tags": sa.VarLenFeature(bytes)}
    records = Dataset.from_tfrecord(EXAMPLES / "examples.tfrecord")
    [early] = records.parse_example(features).batch(8)
    [late] = records.batch(8).parse_example(features)
    [again] = Dataset.from_iterable([late]).unbatch().batch(8)
    [sliced] = Dataset.from_tensor_slices(late).batch(8)
    for batch in (early, again, sliced):
        assert batch["id"].tolist() == late["id"].tolist()
        assert [part.tolist() for part in batch["tags"]] == [part.tolist() for part in late["tags"]]
