"""Room for large arrays: temporary files, mapped into memory. Small arrays stay where they are.

A file has no name and only its owner may read it, so it is gone however the process ends.
"""

import io
import mmap
import os
import pickle
import tempfile
import weakref
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from itertools import chain
from math import prod
from pathlib import Path
from typing import IO, Any, TypeVar

import numpy as np
import psutil
from numpy.typing import DTypeLike

from ite_nets.errors import InputError

MAX_BYTES_IN_MEMORY = 2**27
MAPPED_BYTES = 2**27
"""How much of the files may pile up in resident memory before `trim` hands it back."""
BLOCK_ROWS = 100_000
_ALIGNMENT = 64
_MOUNTS, _MEMORY_USE = Path("/proc/self/mounts"), Path("/proc/self/statm")
_CONTAINER_LIMIT = Path("/sys/fs/cgroup/memory.max")

Item = TypeVar("Item")


class _Mappings:
    """Pages of a mapped file count as resident from their first use until they are handed back."""

    def __init__(self) -> None:
        # Copying a list is safe while other threads add to it, which copying a WeakSet is not.
        self._open: list[weakref.ref[mmap.mmap]] = []
        self._trimmed_to = 0

    def add(self, file: IO[bytes]) -> mmap.mmap:
        file.flush()
        mapping = mmap.mmap(file.fileno(), 0)
        self._open.append(weakref.ref(mapping, self._open.remove))
        return mapping

    def trim(self) -> None:
        """Cheap enough for any loop. No data is lost, and the system still caches the pages."""
        if not self._open or not _MEMORY_USE.exists():
            return
        resident = self._resident()
        self._trimmed_to = min(self._trimmed_to, resident)
        if resident > self._trimmed_to + MAPPED_BYTES:
            for reference in self._open.copy():
                if (mapping := reference()) is not None:
                    mapping.madvise(mmap.MADV_DONTNEED)
            self._trimmed_to = self._resident()

    @staticmethod
    def _resident() -> int:
        return int(_MEMORY_USE.read_bytes().split()[2]) * mmap.PAGESIZE


_MAPPINGS = _Mappings()
trim = _MAPPINGS.trim


def free_host_memory() -> int:
    """Bytes, counting those that cache files. In a container, at most half of its limit."""
    limit = _CONTAINER_LIMIT.read_text().strip() if _CONTAINER_LIMIT.exists() else "max"
    free = psutil.virtual_memory().available
    return min(free, int(limit) // 2) if limit.isdigit() else free


def blocks(rows: int, size: int | None = None) -> Iterator[slice]:
    """Slices that cover the rows, at least one. Mapped pages are trimmed between them."""
    size = size or BLOCK_ROWS
    for start in range(0, max(rows, 1), size):
        yield slice(start, start + size)
        trim()


def empty(shape: tuple[int, ...], dtype: DTypeLike = np.float64) -> np.ndarray:
    """Like `np.empty`, but on disk if large."""
    size = prod(shape) * np.dtype(dtype).itemsize
    if size <= MAX_BYTES_IN_MEMORY:
        return np.empty(shape, dtype)
    with _scratch_file() as file, _reporting_no_room():
        file.truncate(size)
        # Writing to a mapping on a full disk would kill the process without a word.
        if hasattr(os, "posix_fallocate"):
            os.posix_fallocate(file.fileno(), 0, size)
        return np.ndarray(shape, dtype, _MAPPINGS.add(file))


def by_blocks(work: Callable[[slice], np.ndarray], rows: int) -> np.ndarray:
    """`work` of all the rows, for which its temporary arrays would be too large."""
    found = None
    for block in blocks(rows):
        part = work(block)
        found = empty((rows, *part.shape[1:]), part.dtype) if found is None else found
        found[block] = part
    assert found is not None
    return found


def take_rows(values: np.ndarray, rows: np.ndarray) -> np.ndarray:
    """`values[rows]`, for indices or a mask, and on disk if large."""
    if values.nbytes <= MAX_BYTES_IN_MEMORY:
        return values[rows]
    rows = np.flatnonzero(rows) if rows.dtype == bool else rows
    taken = empty((len(rows), *values.shape[1:]), values.dtype)
    # Even a few rows bring in the pages around them, so a block spans only part of the source.
    for block in blocks(len(rows), 1 + len(rows) * MAPPED_BYTES // values.nbytes):
        taken[block] = values[rows[block]]
    return taken


def keep(items: Iterable[Item], size_of: Callable[[Item], int]) -> list[Item]:
    """The items, with their arrays on disk if they are large together. Make them one at a time."""
    held = []
    size = 0
    rest = iter(items)
    for item in rest:
        held.append(item)
        if (size := size + size_of(item)) > MAX_BYTES_IN_MEMORY:
            return _on_disk(chain((held.pop(0) for _ in range(len(held))), rest))
    return held


def _on_disk(items: Iterable[Item]) -> list[Item]:
    """Pickling takes NumPy, pandas and Arrow objects apart into buffers. Only those are written."""
    with _scratch_file() as file:
        stored = [_write(item, file) for item in items]
        with _reporting_no_room():
            file.write(b"\0")  # An empty file cannot be mapped.
            whole = memoryview(_MAPPINGS.add(file))
    return [pickle.loads(shell, buffers=[whole[at] for at in places]) for shell, places in stored]


def _write(item: object, file: IO[bytes]) -> tuple[bytes, list[slice]]:
    shell, places = io.BytesIO(), []
    buffers: list[pickle.PickleBuffer] = []
    _Pickler(shell, protocol=5, buffer_callback=buffers.append).dump(item)
    with _reporting_no_room():
        for buffer in buffers:
            file.write(bytes(-file.tell() % _ALIGNMENT))
            start = file.tell()
            places.append(slice(start, start + file.write(buffer.raw())))
        file.flush()
    trim()
    return shell.getvalue(), places


class _Pickler(pickle.Pickler):
    def reducer_override(self, value: Any) -> Any:
        # NumPy offers no buffer of dates.
        if isinstance(value, np.ndarray) and value.dtype.kind in "mM":
            return np.ndarray.view, (value.view(np.int64), value.dtype)
        return NotImplemented


def scratch_folder() -> Path:
    """The temporary folder, unless its files would take up memory, as those in /tmp often do."""
    usual = Path(tempfile.gettempdir())
    folders = (usual, Path("/var/tmp"), Path(os.environ.get("HOME", usual)))
    return next((f for f in folders if os.access(f, os.W_OK) and not _is_in_memory(f)), usual)


def _is_in_memory(folder: Path) -> bool:
    lines = _MOUNTS.read_text(errors="replace").splitlines() if _MOUNTS.exists() else []
    kinds = {Path(point): kind for _, point, kind, *_ in map(str.split, lines)}
    folder = folder.resolve()
    return next(filter(None, map(kinds.get, (folder, *folder.parents))), "") in ("tmpfs", "ramfs")


@contextmanager
def _scratch_file() -> Iterator[IO[bytes]]:
    with _reporting_no_room():
        file = tempfile.TemporaryFile(dir=scratch_folder())  # noqa: SIM115
    try:
        yield file
    finally:
        with _reporting_no_room():  # Closing tries a failed write again.
            file.close()


@contextmanager
def _reporting_no_room() -> Iterator[None]:
    try:
        yield
    except OSError as error:
        raise InputError(
            f"A table this large needs temporary files, which {scratch_folder()} cannot take "
            f"({error.strerror}). Set TMPDIR to a folder on a disk with more room, or use fewer "
            "rows or columns."
        ) from error
