"""An optional progress bar."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager

from xpmetrics._extras import require


@contextmanager
def progress_bar(is_shown: bool, label: str, total: int) -> Iterator[Callable[[int], object]]:
    """Give a function to call with the number of steps that were just finished."""
    if is_shown:
        with require("tqdm.auto", "progress").tqdm(total=total, desc=label) as bar:
            yield bar.update
    else:
        yield lambda steps: None
