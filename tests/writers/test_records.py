import io
import pickle
import struct
import tracemalloc

import pytest
from hypothesis import given
from hypothesis import strategies as st
from tensorboard.summary.writer.record_writer import RecordWriter, masked_crc32c

from statsagg_writers.records import RecordError, frame, read_records
from support.mutations import mutations

PAYLOADS = [b"first", b"", b"x" * 300, b"last"]
DATA = b"".join(map(frame, PAYLOADS))
OFFSETS = [0, 21, 37, 353]


class Pipe(io.BytesIO):
    def seekable(self):
        return False


def read(stream, **options):
    """The payloads, and the error that ended them, if any."""
    payloads = []
    try:
        for _, payload in read_records(stream, "the-file", **options):
            payloads.append(payload)
    except RecordError as error:
        return payloads, error
    return payloads, None


@given(st.lists(st.binary(max_size=300), max_size=5))
def test_records_are_tensorboards_and_round_trip(payloads):
    theirs = io.BytesIO()
    for payload in payloads:
        RecordWriter(theirs).write(payload)
    assert b"".join(map(frame, payloads)) == theirs.getvalue()
    assert read(io.BytesIO(theirs.getvalue())) == (payloads, None)


def test_reading_starts_at_the_streams_position():
    stream = io.BytesIO(DATA)
    stream.seek(OFFSETS[2])
    assert list(read_records(stream, "f")) == list(zip(OFFSETS[2:], PAYLOADS[2:], strict=True))


@pytest.mark.parametrize("stream", [io.BytesIO, Pipe])
def test_a_cut_anywhere_is_a_torn_tail(stream):
    for size in set(range(len(DATA))) - set(OFFSETS):
        whole = sum(offset < size for offset in OFFSETS) - 1
        payloads, error = read(stream(DATA[:size]))
        assert (payloads, error.offset, error.torn) == (PAYLOADS[:whole], OFFSETS[whole], True)


def test_a_flipped_bit_anywhere_is_corruption():
    for at in range(len(DATA)):
        damaged = bytearray(DATA)
        damaged[at] ^= 4
        whole = sum(offset <= at for offset in OFFSETS) - 1
        payloads, error = read(io.BytesIO(damaged))
        assert (payloads, error.offset, error.torn) == (PAYLOADS[:whole], OFFSETS[whole], False)
        assert f"the-file: cannot read the record at offset {error.offset}" in str(error)


def test_unwanted_records_are_not_read():
    class Counting(io.BytesIO):
        count = 0

        def read(self, size):
            data = super().read(size)
            self.count += len(data)
            return data

    stream = Counting(frame(b"a" * 100_000) + frame(b"b" * 200) + frame(b"a" * 100_000))
    assert read(stream, wanted=lambda head: head == b"b" * 128) == ([b"b" * 200], None)
    assert stream.count < 1000


def test_wanted_never_sees_a_torn_record():
    heads = []
    _, error = read(io.BytesIO(DATA[:-1]), wanted=heads.append)
    assert heads == [payload[:128] for payload in PAYLOADS[:-1]]
    assert error.torn


def test_a_large_record_comes_whole_from_a_pipe():
    payload = bytes(range(256)) * 10_000
    assert read(Pipe(frame(payload) + DATA)) == ([payload, *PAYLOADS], None)


@pytest.mark.parametrize("length", [2**30, 2**40, 2**64 - 1])
@pytest.mark.parametrize("seekable", [True, False])
def test_a_false_length_allocates_little(length, seekable):
    field = struct.pack("<Q", length)
    data = DATA + field + struct.pack("<I", masked_crc32c(field)) + b"short"
    stream = io.BufferedReader((io.BytesIO if seekable else Pipe)(data))
    tracemalloc.start()
    payloads, error = read(stream)
    _, peak = tracemalloc.get_traced_memory()
    tracemalloc.stop()
    assert (payloads, error.offset) == (PAYLOADS, len(DATA))
    assert f"length of {length} bytes" in str(error)
    assert peak < 4_000_000


def test_fuzzed_files_give_only_true_records():
    for damaged in mutations(DATA, 3000):
        payloads, error = read(io.BytesIO(damaged))
        assert all(payload in PAYLOADS for payload in payloads)
        assert error or b"".join(map(frame, payloads)) == damaged


def test_the_error_can_cross_processes():
    _, error = read(io.BytesIO(DATA[:-1]))
    copy = pickle.loads(pickle.dumps(error))
    assert (str(copy), copy.offset, copy.torn) == (str(error), error.offset, True)
