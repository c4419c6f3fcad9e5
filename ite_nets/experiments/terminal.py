"""All that a run prints. Users' text is never read as markup."""

import warnings
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager

from rich import box
from rich.console import Console
from rich.progress import BarColumn, Progress, TaskProgressColumn, TextColumn, TimeElapsedColumn
from rich.table import Table

from ite_nets.errors import DataWarning

WIDEST = 250


def _console(*, stderr: bool = False, width: int | None = None) -> Console:
    return Console(stderr=stderr, markup=False, highlight=False, emoji=False, width=width)


def say(*lines: str) -> None:
    for line in lines:
        _console().print(line, soft_wrap=True)


def show_table(header: Sequence[str], rows: Sequence[Sequence[str]], *, labels: int = 1) -> None:
    """The first `labels` columns are text. No cell is cut, however narrow the terminal."""
    table = Table(box=box.SIMPLE_HEAD, pad_edge=False, collapse_padding=True)
    for place, name in enumerate(header):
        table.add_column(name, justify="left" if place < labels else "right", no_wrap=True)
    for row in rows:
        table.add_row(*row)
    _console(width=WIDEST).print(table)


@contextmanager
def progress(label: str) -> Iterator[Callable[[float], None]]:
    """A bar that disappears when done. Yields a function that takes the finished share."""
    console = _console(stderr=True)
    columns = TextColumn("{task.description}", markup=False), BarColumn(), TaskProgressColumn()
    options = {"transient": True, "refresh_per_second": 2, "disable": not console.is_terminal}
    with Progress(*columns, TimeElapsedColumn(), console=console, **options) as bar:  # type: ignore[arg-type]
        task = bar.add_task(label, total=1)
        yield lambda share: bar.update(task, completed=share)


@contextmanager
def plain_warnings() -> Iterator[None]:
    """Print our own warnings as plain lines, without a file name and a line of source."""
    with warnings.catch_warnings():
        usual = warnings.showwarning

        def show(message: Warning | str, category: type[Warning], *rest: object) -> None:
            if issubclass(category, DataWarning):
                say(str(message))
            else:
                usual(message, category, *rest)  # type: ignore[arg-type]

        warnings.showwarning = show  # type: ignore[assignment]
        yield
