"""Benchmark files: read from the user's folder, or downloaded once into a cache."""

import os
import zipfile
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path

from ite_nets.errors import InputError

CACHE_VARIABLE = "ITE_NETS_CACHE"


@dataclass(frozen=True)
class Download:
    url: str
    sha256: str | None
    """None where no checksum is published. The loader checks the content in either case."""

    @property
    def name(self) -> str:
        return self.url.rpartition("/")[2]


@contextmanager
def opened(source: Download, root: str | None, benchmark: str) -> Iterator[Path]:
    """The file's path. If the block cannot read or accept it, the error names the file."""
    path = _download(source, benchmark) if root is None else Path(root).expanduser() / source.name
    if not path.is_file():
        raise InputError(f"{path} is missing. Put {source.url} there, or leave data.root out.")
    try:
        yield path
    except (OSError, EOFError, LookupError, TypeError, ValueError, zipfile.BadZipFile) as error:
        raise InputError(
            f"{path} is not the {benchmark} file ({error}). Replace it with {source.url}."
        ) from error


def check_realizations(realizations: Sequence[int], most: int, benchmark: str) -> None:
    if not realizations or not all(1 <= number <= most for number in realizations):
        raise InputError(f"{benchmark} has realizations 1 to {most}. Correct data.realizations.")


def _download(source: Download, benchmark: str) -> Path:
    import pooch

    folder = Path(os.environ.get(CACHE_VARIABLE) or pooch.os_cache("ite_nets")) / benchmark
    checksum = source.sha256 and f"sha256:{source.sha256}"
    try:
        return Path(pooch.retrieve(source.url, checksum, source.name, folder))
    except (OSError, ValueError) as error:
        problem = "its checksum is wrong" if "hash" in str(error) else "it could not be fetched"
        raise InputError(
            f"{benchmark} needs {source.name}, but {problem}. Download {source.url} and put it in "
            f"{folder}, or in a folder that you pass as data.root."
        ) from error
