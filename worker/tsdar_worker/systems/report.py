"""What preparation tells the user: the settings as used, and all that it added, removed or assumed."""

from collections.abc import Iterable
from dataclasses import dataclass, field
from typing import Any

from tsdar.errors import InputError
from tsdar.system_spec import SystemSpec


@dataclass
class Report:
    settings: SystemSpec
    notes: list[str] = field(default_factory=list)
    dynamics: dict[str, str] = field(default_factory=dict)
    ignored_files: list[str] = field(default_factory=list)

    def note(self, sentence: str) -> None:
        if sentence not in self.notes:
            self.notes.append(sentence)

    def record(self, **settings: Any) -> None:
        self.settings = self.settings.model_copy(update=settings)

    def setting(self, key: str, default: Any) -> Any:
        """The user's value, or else `default`, which is then recorded as used."""
        if getattr(self.settings, key) is None:
            self.record(**{key: default})
        return getattr(self.settings, key)

    def refuse_settings(self, keys: Iterable[str], reason: str) -> None:
        """A setting that would have no effect is an error, so that nobody believes that it had one."""
        if given := self.settings.given(*keys):
            names = ", ".join(f"system.{key}" for key in given)
            raise InputError(f"{reason}, so {names} cannot apply. Leave {names} out.")


def listed(items: Iterable[object], most: int = 12) -> str:
    names = [str(item) for item in items]
    return ", ".join(names[:most]) + (f" and {len(names) - most} more" if len(names) > most else "")
