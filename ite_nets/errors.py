"""The errors and warnings that users can mend."""

import warnings
from collections.abc import Iterable, Iterator
from contextlib import contextmanager


class InputError(ValueError):
    """Bad data, settings or files. The command line prints it and exits with code 2."""


class DataWarning(UserWarning):
    """The data was usable, but something in it deserves a look."""


def unknown(kind: str, name: object, choices: Iterable[object]) -> InputError:
    """The one-line error for a mistyped name."""
    return InputError(f"Unknown {kind} {name!r}. Choose from: {', '.join(map(str, choices))}.")


@contextmanager
def attempt(omitted: dict[str, str], part: str) -> Iterator[None]:
    """A finished fit must not be lost to a fault in describing it."""
    try:
        yield
    except InputError as error:
        omitted[part] = str(error)
    except Exception as error:
        omitted[part] = f"This failed unexpectedly ({type(error).__name__}: {error})."


def warn(messages: Iterable[str | DataWarning]) -> None:
    for message in messages:
        warnings.warn(message, DataWarning, stacklevel=3)
