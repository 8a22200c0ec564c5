"""Finding files in a folder, and opening them."""

import ctypes
import gzip
import io
import mmap
import os
import struct
import sys
import tempfile
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from typing import IO, cast

import cramjam

_ZSTD = b"\x28\xb5\x2f\xfd"
_STATX = getattr(ctypes.CDLL(None), "statx", None) if sys.platform == "linux" else None
_AT_FDCWD, _STATX_BTIME, _STATX_BYTES, _BTIME_OFFSET = -100, 0x800, 256, 80


def walk(folder: str, on_error: Callable[[OSError], None]) -> Iterator[str]:
    """Its files in order of name, each folder once however it is linked. A pipe or a device would never end."""
    visited = {os.path.realpath(folder)}
    for parent, folders, names in os.walk(folder, onerror=on_error, followlinks=True):
        real = {os.path.realpath(os.path.join(parent, name)): name for name in sorted(folders, reverse=True)}
        folders[:] = sorted(name for path, name in real.items() if path not in visited)
        visited.update(real)
        paths = (os.path.join(parent, name) for name in sorted(names))
        yield from (path for path in paths if os.path.isfile(path) or not os.path.exists(path))


def created_at(path: str) -> float:
    """Unlike the time of its last change, this stays as a file grows. That time stands in where there is no other."""
    found = ctypes.create_string_buffer(_STATX_BYTES)  # On Linux, `os.stat` leaves the time out.
    if _STATX and not _STATX(_AT_FDCWD, os.fsencode(path), 0, _STATX_BTIME, found):
        seconds, nanoseconds = struct.unpack_from("qI", found, _BTIME_OFFSET)
        if struct.unpack_from("I", found)[0] & _STATX_BTIME and seconds:
            return float(seconds + nanoseconds / 1e9)
    status = os.stat(path)
    return getattr(status, "st_birthtime", status.st_mtime)


@contextmanager
def open_text(path: str) -> Iterator[tuple[IO[str], Callable[[], float | None]]]:
    """The text, and a function that gives the share of the file read so far."""
    with ExitStack() as stack:
        file = cast("io.BufferedReader", sys.stdin.buffer) if path == "-" else stack.enter_context(open(path, "rb"))
        if file.peek(4)[:4] == _ZSTD:
            file = stack.enter_context(_without_zstd(file))
        size = os.fstat(file.fileno()).st_size if file.seekable() else 0
        data = gzip.GzipFile(fileobj=file) if file.peek(1)[:1] == b"\x1f" else file
        text = io.TextIOWrapper(data, encoding="utf-8-sig", errors="replace")
        stack.callback(text.detach)  # Or it would close standard input.
        yield text, lambda: file.tell() / size if size else None


@contextmanager
def _without_zstd(file: io.BufferedReader) -> Iterator[io.BufferedReader]:
    """Codex packs its older rollouts. cramjam streams only into a file."""
    with tempfile.NamedTemporaryFile() as plain:
        whole = mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ) if file.seekable() else memoryview(file.read())
        with whole as packed:
            try:
                cramjam.zstd.decompress_into(packed, cramjam.File(plain.name))
            except cramjam.DecompressionError as error:
                raise OSError(str(error)) from None
        with open(plain.name, "rb") as unpacked:
            yield unpacked
