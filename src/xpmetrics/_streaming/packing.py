"""Pack the fields of a state into one array, because each argument slows a jitted call."""

import zlib

from xpmetrics._engines import engine_for
from xpmetrics._streaming.stream import State, Stream
from xpmetrics._streaming.streams import Streams


class Packing:
    """The fields lie on the last axis of the array, and its key holds a checksum of their names."""

    def __init__(self, streams: Streams) -> None:
        self._streams = streams
        self._keys = {
            stream: f"fields {zlib.crc32(repr(stream.fields).encode()):08x}" for stream in streams
        }
        self._fields = {key: stream.fields for stream, key in self._keys.items()}

    def key_of(self, stream: Stream) -> str:
        return self._keys[stream]

    def packed(self, state: State) -> State:
        key = self.key_of(self._streams.of(state))
        names = self._fields[key]
        xp = engine_for({"state": state[names[0]]}).xp
        others = {name: array for name, array in state.items() if name not in names}
        return {key: xp.stack([state[name] for name in names], axis=-1), **others}

    def unpacked(self, state: State) -> State:
        """Give each field of a packed state its own array. Return anything else unchanged."""
        for key, names in self._fields.items():
            if isinstance(state, dict) and key in state:
                if tuple(state[key].shape[-1:]) != (len(names),):
                    raise ValueError(
                        f"state has lost the last axis of {key!r}. Use one from `init`."
                    )
                others = {name: array for name, array in state.items() if name != key}
                engine = engine_for({"state": state[key]})
                fields = map(engine.keep, engine.xp.unstack(state[key], axis=-1))
                return dict(zip(names, fields, strict=True)) | others
        return state

    def like(self, form: State, state: State) -> State:
        """Return the state packed if `form` is, so that a loop's carry keeps its structure."""
        return self.packed(state) if any([key in form for key in self._fields]) else state
