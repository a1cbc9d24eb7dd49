"""Guess what a keyword that nothing takes was meant to be."""

from functools import cache

from xpmetrics._inputs.names import MASK, WEIGHT

# What other libraries call our keywords.
_OUR_NAMES = {
    **dict.fromkeys(["dim", "dims", "reduce_dims"], "axis"),
    **dict.fromkeys(["seed", "random_state"], "rng"),
    **dict.fromkeys(["n_boot", "num_bootstraps"], "n_resamples"),
    "skipna": "nan_policy",
}


@cache
def resembled(keyword: str, options: tuple[str, ...]) -> str | None:
    """Return the name for weights or a mask, or the option that the keyword nearly spells."""
    from difflib import get_close_matches  # here, so that importing the package does not load it

    word = keyword.lower()
    if "weight" in word or word in ("w", "ws", "sw", "wt", "wts"):
        return WEIGHT
    if "mask" in word:
        return MASK
    transposed = [option for option in options if sorted(option) == sorted(word)]
    return next(iter(transposed or get_close_matches(word, options, cutoff=0.8)), None)


def suggestion(keyword: str, options: tuple[str, ...]) -> str:
    """Return the sentence that ends an error about an unknown keyword."""
    meant = _OUR_NAMES.get(keyword) or resembled(keyword, options)
    return f"Did you mean {meant!r}?" if meant else "Leave it out."
