"""What a load has found not to fit, and the error or the warning that says so."""

from dataclasses import dataclass, field

from .._trees.aliases import KeyPath
from .._trees.walk import format_path

_SHOWN = 10


@dataclass
class Findings:
    """The misfits of one load.

    Attributes:
        name: The file's.
        is_strict: Whether each is an error. Otherwise `like` keeps its value there.
        matches: How many leaves did fit.
        warnings: What the caller is to be told besides.
    """

    name: str
    is_strict: bool
    matches: int = 0
    warnings: list[str] = field(default_factory=list)
    _faults: list[str] = field(default_factory=list)
    _kept: list[str] = field(default_factory=list)
    _unread: list[str] = field(default_factory=list)
    _could_be_partial: bool = True

    def refuse(self, fault: str) -> None:
        """Record what is an error however strict the load is."""
        self._faults.append(fault)
        self._could_be_partial = False

    def misfit(self, path: KeyPath, fault: str) -> None:
        """Record a value of `like` that cannot take the file's. The fault ends a sentence."""
        (self._faults if self.is_strict else self._kept).append(f"{format_path(path)} {fault}")

    def missing(self, path: KeyPath) -> None:
        """Record a value of `like` that the file lacks."""
        if self.is_strict:
            self.misfit(path, "is missing from the file")
        else:
            self._kept.append(format_path(path))

    def extra(self, where: str) -> None:
        """Record a value of the file that `like` lacks."""
        if self.is_strict:
            self._faults.append(f"{where} is in the file but not in `like`")
        else:
            self._unread.append(where)

    def check(self) -> None:
        """Raise ValueError unless the load may go on."""
        if self._faults:
            advice = ". With strict=False, what fits is loaded" if self._could_be_partial else ""
            raise ValueError(f"{self.name} does not fit: {_listed(self._faults, '; ')}{advice}")
        if not self.matches and (self._kept or self._unread):
            raise ValueError(
                f"{self.name} does not fit: nothing in it matches `like`. {self._summary()}. "
                "`select` takes a part of a file, and `rename` changes its paths"
            )

    def all_warnings(self) -> list[str]:
        """Return the warnings of a load that went on."""
        if not (self._kept or self._unread):
            return self.warnings
        return [f"{self.name} was loaded in part. {self._summary()}", *self.warnings]

    def _summary(self) -> str:
        parts = {"of `like` kept as they were": self._kept, "of the file not read": self._unread}
        return ". ".join(
            f"Values {what}, {len(names):,}: {_listed(names, ', ')}"
            for what, names in parts.items()
            if names
        )


def _listed(items: list[str], separator: str) -> str:
    more = [f"and {len(items) - _SHOWN:,} more"] if len(items) > _SHOWN else []
    return separator.join(items[:_SHOWN] + more)
