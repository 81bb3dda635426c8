"""The framing that event files and TFRecord files share.

A record is an 8-byte length, its checksum, the payload, and the payload's checksum.
"""

import io
import struct
from collections.abc import Callable, Iterator
from typing import IO

from google_crc32c import value as crc32c

HEADER_BYTES = 12
_FOOTER_BYTES = 4
FRAMING_BYTES = HEADER_BYTES + _FOOTER_BYTES
HEAD_BYTES = 128
"""How much of a payload `read_records` shows to `wanted`."""
MAX_RECORD_BYTES = 2**31 - 1  # No protocol buffer is longer.


_CHUNK_BYTES = 1 << 20
_HEADER = struct.Struct("<QI")
_LENGTH = struct.Struct("<Q")
_CHECKSUM = struct.Struct("<I")


class RecordError(ValueError):
    """A record that cannot be read. `offset` is where it starts.

    `torn` is true if the file ends inside the record, which a live writer may yet complete,
    and false if the bytes are wrong.
    """

    def __init__(self, name: str, offset: int, cause: str, torn: bool = False) -> None:
        super().__init__(name, offset, cause, torn)  # With every argument here, it pickles.
        self.name, self.offset, self.cause, self.torn = name, offset, cause, torn

    def __str__(self) -> str:
        return f"{self.name}: cannot read the record at offset {self.offset}: {self.cause}"


def frame(payload: bytes) -> bytes:
    """The record that holds `payload`."""
    length = _LENGTH.pack(len(payload))
    return length + _CHECKSUM.pack(_checksum(length)) + payload + _CHECKSUM.pack(_checksum(payload))


def is_header(data: bytes) -> bool:
    """Whether `data` starts with a length and its checksum."""
    return len(data) >= HEADER_BYTES and _HEADER.unpack_from(data)[1] == _checksum(data[:8])


def read_records(
    stream: IO[bytes], name: str, *, wanted: Callable[[bytes], bool] | None = None
) -> Iterator[tuple[int, bytes]]:
    """Yield the offset and the verified payload of each record from the stream's position on.

    `stream` is buffered, as from `open(path, "rb")`, and `name` is what errors call it.
    `wanted` needs a seekable stream. It sees the first `HEAD_BYTES` of each complete record,
    unverified; if it returns false, the rest is neither read nor checked.

    Raises `RecordError` at the first bad record.
    """
    read, seekable = stream.read, stream.seekable()
    offset = stream.tell() if seekable else 0
    known_size = 0
    while header := read(HEADER_BYTES):
        length = _payload_length(header, name, offset)
        end = offset + length + FRAMING_BYTES
        if seekable and end > known_size and end > (known_size := _size(stream)):
            raise _cut_short(name, offset, length)
        if length > MAX_RECORD_BYTES:
            cause = f"its length of {length} bytes is over the limit of 2 GiB; the file is corrupt"
            raise RecordError(name, offset, cause)
        if wanted is not None:
            if not wanted(read(min(length, HEAD_BYTES))):
                offset = stream.seek(end)
                continue
            stream.seek(offset + HEADER_BYTES)
        payload = read(length) if seekable or length <= _CHUNK_BYTES else _gather(stream, length)
        footer = read(_FOOTER_BYTES)
        if len(payload) < length or len(footer) < _FOOTER_BYTES:
            raise _cut_short(name, offset, length)
        if footer != _CHECKSUM.pack(_checksum(payload)):
            raise RecordError(name, offset, "its data fails the checksum; the file is corrupt")
        yield offset, payload
        offset = end


def _checksum(data: bytes) -> int:
    crc: int = crc32c(data)
    return ((crc >> 15 | crc << 17) + 0xA282EAD8) & 0xFFFFFFFF


def _payload_length(header: bytes, name: str, offset: int) -> int:
    if len(header) < HEADER_BYTES:
        cause = "the file ends inside its header; the file is truncated or still being written"
        raise RecordError(name, offset, cause, torn=True)
    length, checksum = _HEADER.unpack(header)
    if checksum != _checksum(header[:8]):
        likely = "is corrupt" if offset else "is corrupt, or is not in the TFRecord format"
        raise RecordError(name, offset, f"its length fails the checksum; the file {likely}")
    return int(length)


def _cut_short(name: str, offset: int, length: int) -> RecordError:
    cause = (
        f"its length of {length} bytes runs past the end; "
        "the file is truncated or still being written"
    )
    return RecordError(name, offset, cause, torn=True)


def _size(stream: IO[bytes]) -> int:
    position = stream.tell()
    size = stream.seek(0, io.SEEK_END)
    stream.seek(position)
    return size


def _gather(stream: IO[bytes], length: int) -> bytes:
    """Read piece by piece, so that memory follows the bytes that exist and not a false length."""
    gathered = io.BytesIO()
    while chunk := stream.read(min(length - gathered.tell(), _CHUNK_BYTES)):
        gathered.write(chunk)
    return gathered.getvalue()
