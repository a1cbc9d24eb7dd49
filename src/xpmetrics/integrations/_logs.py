"""Split a score into the single numbers that a log can hold."""

from itertools import product

from xpmetrics._typing import Score


def log_entries(name: str, score: Score) -> dict[str, Score]:
    """Name each field of a named tuple `NAME_FIELD`, and each output `NAME_INDEX`."""
    if hasattr(score, "_asdict"):
        parts = [log_entries(f"{name}_{field}", part) for field, part in score._asdict().items()]
        return {key: value for part in parts for key, value in part.items()}
    if shape := getattr(score, "shape", ()):
        indices = product(*map(range, shape))
        return {"_".join([name, *map(str, index)]): score[index] for index in indices}
    return {name: score}
