"""The errors and warnings that users can mend."""

from collections.abc import Iterable


class InputError(ValueError):
    """Bad data, settings or files. The command line prints it and exits with code 2."""


class DataWarning(UserWarning):
    """The data was usable, but something in it deserves a look."""


def unknown(kind: str, name: object, choices: Iterable[object]) -> InputError:
    """The one-line error for a mistyped name."""
    return InputError(f"Unknown {kind} {name!r}. Choose from: {', '.join(map(str, choices))}.")
