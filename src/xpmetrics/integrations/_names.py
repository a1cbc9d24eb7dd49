"""The names under which an adapter logs its scores."""

from collections.abc import Iterable, Mapping
from typing import Any, NamedTuple

from xpmetrics._calls.flatten import flatten_scores, names_of
from xpmetrics._typing import Multioutput, Score


class Names(NamedTuple):
    outputs: tuple[str, ...] | None = None
    groups: tuple[str, ...] | None = None
    prefix: str = ""

    @classmethod
    def checked(
        cls,
        outputs: Iterable[Any] | None,
        groups: Iterable[Any] | None = None,
        num_groups: int | None = None,
        prefix: str = "",
    ) -> Names:
        named = names_of("group", groups)
        if named is not None and num_groups not in (None, len(named)):
            raise ValueError(
                f"group_names has {len(named)} names, but num_groups is {num_groups}. "
                "Leave num_groups out, since the names give it."
            )
        return cls(names_of("output", outputs), named, prefix)

    @property
    def are_given(self) -> bool:
        return self.outputs is not None or self.groups is not None

    def multioutput(self, given: Multioutput) -> Multioutput:
        """Naming the outputs asks for the score of each."""
        return "raw_values" if given is None and self.outputs is not None else given

    def num_groups(self, given: int | None) -> int | None:
        return given if self.groups is None else len(self.groups)

    def flattened(self, scores: Mapping[str, Score]) -> dict[str, Score]:
        # A stream's groups are their codes, which need not be fetched from the device.
        groups = self.groups or (range(scores["group"].shape[0]) if "group" in scores else None)
        return flatten_scores(
            scores, output_names=self.outputs, group_names=groups, prefix=self.prefix
        )
