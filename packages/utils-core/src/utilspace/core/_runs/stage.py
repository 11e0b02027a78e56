"""The values that a save writes: a snapshot in the background, or else the live arrays."""

from collections.abc import Iterator

from .._formats.shards.writing import Values
from .._frameworks.lookup import adapter_of
from .._frameworks.protocol import Framework, Stager
from .shares import Part


class Stage:
    """The stager of each framework, whose memory is reused from one snapshot to the next."""

    def __init__(self) -> None:
        self._stagers: dict[Framework, Stager] = {}

    def snapshot(self, parts: list[Part]) -> list[Values]:
        """Return the boxes with values that no later step can change."""
        by_framework: dict[Framework, list[Part]] = {}
        for part in parts:
            by_framework.setdefault(adapter_of(part.array), []).append(part)
        boxes = []
        for framework, own in by_framework.items():
            stager = self._stagers.setdefault(framework, framework.stager())
            copies = stager.copy_out([part.array for part in own], [part.spec for part in own])
            boxes += [(part.key, part.start, copy) for part, copy in zip(own, copies, strict=True)]
        return boxes


def live_boxes(parts: list[Part]) -> Iterator[Values]:
    """Yield the boxes without a snapshot, fetching from a GPU one at a time."""
    views = [part.source.view() for part in parts]  # first, while the CPU's caches are warm
    for part, values in zip(parts, views, strict=True):
        if values is None:
            values = part.spec.allocate()
            part.source.copy_into(values)
        yield part.key, part.start, values
