"""Options that notice when one of them is never read."""

from collections.abc import Iterator
from typing import Any, Self


class CollectionReadCheckCovered:
    """A dict of options that records which keys are read, so that a misspelt one is caught.

    `options[key]` and `get` mark a key as read; `key in options` does not. Unlike a dict,
    iterating yields the values, and marks their keys.

    Attributes:
        collection: The dict that was passed in, not a copy.
        truth_value: What `bool(options)` gives: by default, whether the dict had entries when
            it was wrapped.
        got_items: The keys read so far.

    Examples:
        >>> options = CollectionReadCheckCovered({"size": 8, "dropuot": 0.1})
        >>> options["size"], options.get("dropout", 0.0)
        (8, 0.0)
        >>> options.assert_all_read()
        Traceback (most recent call last):
        AssertionError: the keys ['dropuot'] were never read from {'size': 8, 'dropuot': 0.1}
    """

    __module__ = "utilspace.core"

    def __init__(self, collection: dict[str, Any], truth_value: bool | None = None) -> None:
        self.collection = collection
        self.truth_value = bool(collection) if truth_value is None else truth_value
        self.got_items: set[str] = set()

    @classmethod
    def from_bool_or_dict(cls, value: bool | dict[str, Any]) -> Self:
        """Wrap a setting that is either a plain switch or a dict of details.

        Raises:
            TypeError: If `value` is neither.

        Examples:
            >>> CollectionReadCheckCovered.from_bool_or_dict(True)
            CollectionReadCheckCovered({}, truth_value=True)
        """
        if isinstance(value, bool):
            return cls({}, truth_value=value)
        if isinstance(value, dict):
            return cls(value)
        raise TypeError(f"expected a bool or a dict, found {type(value).__name__}")

    def __repr__(self) -> str:
        return f"{type(self).__name__}({self.collection!r}, truth_value={self.truth_value!r})"

    def __bool__(self) -> bool:
        return bool(self.truth_value)

    def __len__(self) -> int:
        return len(self.collection)

    def __contains__(self, item: object) -> bool:
        return item in self.collection

    def __iter__(self) -> Iterator[Any]:
        return (self[key] for key in self.collection)

    def __getitem__(self, item: str) -> Any:
        value = self.collection[item]
        self.got_items.add(item)
        return value

    def get(self, item: str, default: Any = None) -> Any:
        """Return an option and mark it as read, or return `default` if there is no such key."""
        try:
            return self[item]
        except KeyError:
            return default

    def assert_all_read(self) -> None:
        """Check that every key has been read, under `python -O` too.

        Raises:
            AssertionError: Naming the keys that have not.
        """
        unread = [key for key in self.collection if key not in self.got_items]
        if unread:
            raise AssertionError(f"the keys {unread} were never read from {self.collection!r}")
