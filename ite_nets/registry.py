"""Named classes. Configs and saved models hold names, so that they cannot call arbitrary code."""

from collections import ChainMap
from collections.abc import Callable, Iterator, Mapping
from pkgutil import resolve_name
from typing import Any, ClassVar, Generic, TypeVar

from ite_nets.errors import InputError, unknown

T = TypeVar("T")
Registered = TypeVar("Registered", bound=type)


class Registry(Generic[T]):
    _added: ClassVar[dict[str, dict[str, type]]] = {}
    """The classes registered while running, by kind. They stand before the built-in ones."""

    def __init__(
        self, kind: str, built_in: Mapping[str, str] | None = None, *, decorator: str | None = None
    ) -> None:
        """`built_in` maps names to `module:Class`, imported on first use.

        `decorator` is the public name of `register`, where it has one.
        """
        self.kind = kind
        self._decorator = decorator
        self._own = self._added.setdefault(kind, {})
        self._entries: Mapping[str, Any] = ChainMap(self._own, dict[str, Any](built_in or {}))

    @classmethod
    def added(cls) -> dict[str, dict[str, type]]:
        """What another process must `adopt` to know the same names."""
        return cls._added

    @classmethod
    def adopt(cls, added: Mapping[str, Mapping[str, type]]) -> None:
        for kind, entries in added.items():
            cls._added.setdefault(kind, {}).update(entries)

    def register(self, name: str) -> Callable[[Registered], Registered]:
        """A class decorator. Registering a name again replaces it, as notebooks need."""

        def add(cls: Registered) -> Registered:
            self._own[name] = cls
            return cls

        return add

    def __iter__(self) -> Iterator[str]:
        return iter(self._entries)

    def is_users(self, name: str) -> bool:
        """Whether the name was registered while running, rather than built in."""
        return name in self._own

    def __getitem__(self, name: str) -> type[T]:
        if name not in self._entries:
            raise InputError(
                f"{unknown(self.kind, name, self._entries)} "
                "If it is your own, import its module first (plugins=MODULE)."
            )
        entry = self._entries[name]
        return resolve_name(entry) if isinstance(entry, str) else entry

    def name_of(self, cls: type[T]) -> str:
        for name, entry in self._entries.items():
            if entry is cls or entry == f"{cls.__module__}:{cls.__name__}":
                return name
        if self._decorator:
            raise InputError(f"Register {cls.__name__} with {self._decorator} to save it.")
        raise InputError(f"A {cls.__name__} cannot be saved. Turn it into JSON values and arrays.")

    def modules_by_class(self) -> dict[str, str]:
        """Where each built-in class is defined."""
        paths = (entry.split(":") for entry in self._entries.values() if isinstance(entry, str))
        return {name: module for module, name in paths}
