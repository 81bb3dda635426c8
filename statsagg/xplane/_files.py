"""Reads *.xplane.pb files."""

import os
from pathlib import Path

from google.protobuf.message import DecodeError

from statsagg._proto.xplane_pb2 import XPlane, XSpace

_HOST_PLANE = "/host:CPU"
_MAX_BYTES = 2**31 - 1  # protobuf writes nothing larger


def read_xspace(path: str | os.PathLike[str]) -> XSpace:
    """The profile in a `*.xplane.pb` file.

    Raises OSError if the file cannot be read, and ValueError if it holds no profile.
    """
    file = Path(path)
    if file.stat().st_size > _MAX_BYTES:
        raise ValueError(f"{file} is not a TensorFlow profile: it is over protobuf's 2 GiB limit")
    try:
        space = XSpace.FromString(file.read_bytes())
    except DecodeError:
        raise ValueError(f"{file} is not a TensorFlow profile, or is cut short") from None
    # An empty file parses too, and so do many other protos.
    if not any(plane.lines or plane.name.startswith("/") for plane in space.planes):
        raise ValueError(f"{file} is not a TensorFlow profile: it has no host or device plane")
    return space


def read_host_plane(path: Path) -> tuple[str, XPlane]:
    """The name of the host that a profile was taken on, and what its threads did."""
    space = read_xspace(path)
    host = space.hostnames[0] if space.hostnames else ""
    for plane in space.planes:
        if plane.name == _HOST_PLANE:
            return host or path.name.removesuffix(".xplane.pb"), plane
    raise ValueError(f"{path} has no {_HOST_PLANE} plane: profile with host_tracer_level=2")
