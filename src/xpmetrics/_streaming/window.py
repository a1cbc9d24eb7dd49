"""The last n batches of a stream, at a fixed cost for each step and with nothing subtracted.

Batches are collected in blocks of half the window. The window then covers the end of an old block,
one whole block, and the start of the block that is filling. Each step merges one more suffix of the
whole block, so that all its suffixes are ready when its batches begin to leave the window.
"""

from collections.abc import Iterator
from functools import reduce
from typing import Any, NamedTuple

from xpmetrics._streaming import samples
from xpmetrics._streaming.checkpoint import Content
from xpmetrics._streaming.merging import merged
from xpmetrics._streaming.running import RunningState
from xpmetrics._streaming.streams import Streams


class WindowEntry(NamedTuple):
    """The content of one batch or of several. It never changes."""

    held: Content
    running: RunningState | None  # if set, it holds the state

    def flushed(self) -> Content:
        return self.running.flushed(self.held) if self.running else self.held


class _Link(NamedTuple):
    """A node of an immutable linked list, so that a failed update leaves the window as it was."""

    batch: WindowEntry
    total: WindowEntry  # of this batch and the rest of the list
    rest: Any


class Window(NamedTuple):
    streams: Streams
    length: int
    total: WindowEntry = WindowEntry(Content(), None)  # without any kept samples
    filling: _Link | None = None  # newest first
    filled: int = 0
    whole: _Link | None = None  # the last full block, newest first
    pending: _Link | None = None  # its batches that are not yet in `suffixes`
    suffixes: _Link | None = None  # of the last full block, oldest first
    leaving: _Link | None = None  # what is left of the block before that, oldest first
    size: int = 0  # how many batches the window holds

    def pushed(self, batch: WindowEntry) -> Window:
        """Return the window after one more batch, or raise if that does not fit the others."""
        streams, length, _, filling, filled, whole, pending, suffixes, leaving, size = self
        if length == 1:
            link = _linked(streams, batch, None)
            return Window(streams, length, link.total, link, size=1)
        if filled == length // 2:
            # A batch that is still left of the oldest block leaves in this very step.
            size -= leaving is not None
            filling, filled, whole, pending, suffixes, leaving = (
                None,
                0,
                filling,
                filling,
                None,
                suffixes,
            )
        filling = _linked(streams, batch, filling)
        if pending:
            suffixes, pending = _linked(streams, pending.batch, suffixes), pending.rest
        if size == length and leaving:
            leaving, size = leaving.rest, size - 1
        total = filling.total
        for earlier in (whole, leaving):
            total = _joined(streams, earlier.total, total) if earlier else total
        return Window(
            streams, length, total, filling, filled + 1, whole, pending, suffixes, leaving, size + 1
        )

    def batches(self) -> list[WindowEntry]:
        """Return the window's batches, oldest first."""
        newest_first = [*_walk(self.filling), *_walk(self.whole)]
        return [*_walk(self.leaving), *reversed(newest_first)]

    def content(self) -> Content:
        held = self.total.flushed()
        if held.state is None or not (stream := self.streams.of(held.state)).growing_metrics():
            return held
        kept = [
            samples.moved(each.held.kept, stream.example_array(held.state))
            for each in self.batches()
        ]
        return held._replace(kept=reduce(stream.join_kept, kept))


def _linked(streams: Streams, batch: WindowEntry, rest: _Link | None) -> _Link:
    # Each total would otherwise hold its own copy of the samples.
    own = WindowEntry(batch.held._replace(kept=()), None) if batch.held.kept else batch
    return _Link(batch, _joined(streams, rest.total, own) if rest else own, rest)


def _joined(streams: Streams, a: WindowEntry, b: WindowEntry) -> WindowEntry:
    if a.running and b.running and (running := a.running.merged(b.running)):
        return WindowEntry(a.held, running)
    return WindowEntry(merged(streams, a.flushed(), b.flushed(), "This batch"), None)


def _walk(link: _Link | None) -> Iterator[WindowEntry]:
    while link:
        yield link.batch
        link = link.rest
