"""The share of a reference forecast's loss that a model avoids."""

from functools import partial

import numpy as np

from xpmetrics._calls.call import Call
from xpmetrics._calls.metric_lists import Metric, bind
from xpmetrics._calls.one_shot import collect
from xpmetrics._calls.positions import by_position
from xpmetrics._calls.shared_samples import score_on_shared_samples
from xpmetrics._engines import no_autograph
from xpmetrics._inputs.names import REFERENCE
from xpmetrics._metrics.probabilistic import gaussian_negative_log_likelihood
from xpmetrics._typing import ArrayLike, Axis, Dimension, Multioutput, NanPolicy, Score

_KEY = "skill_score"


@no_autograph
def skill_score(
    metric: Metric,
    y_true: ArrayLike,
    y_pred: ArrayLike,
    y_reference: ArrayLike,
    *,
    sample_weight: ArrayLike | None = None,
    mask: ArrayLike | None = None,
    axis: Axis = "auto",
    member_axis: Dimension | None = None,
    multioutput: Multioutput = None,
    nan_policy: NanPolicy = "propagate",
    groups: ArrayLike | None = None,
    num_groups: int | None = None,
    **per_sample: ArrayLike,
) -> Score:
    """Return 1 - the loss of y_pred over that of y_reference: 1 at best, and 0 for no gain.

    Both are scored on the samples that count for both. Losses are averaged over the outputs before
    they are divided. A perfect reference gives -inf, or NaN if y_pred is perfect too. With
    `groups`, the result is a dict of "group" and "skill_score", as from `evaluate`.

    Parameters
    ----------
    metric : function, name or `functools.partial`
        Any loss whose best value is 0.
    y_reference : array
        The forecast to beat, such as persistence or climatology, given like y_pred.
    y_true, y_pred, and the keywords
        As in `evaluate`.

    Examples
    --------
    >>> xm.skill_score("mae", [1, 2, 3], [1, 2, 4], y_reference=[0, 1, 1])
    0.75
    """
    bindings = bind({_KEY: metric})
    recipe, _ = bindings[_KEY]
    direction = getattr(recipe.function, "direction", None)
    if direction != "lower" or recipe.name == gaussian_negative_log_likelihood.__name__:
        raise ValueError(
            f"A skill score needs a loss whose best value is 0, such as mean_squared_error, but "
            f"{recipe.name} is not one. Use `compare` for the difference of two models' scores."
        )
    data = collect(y_true, y_pred, sample_weight, mask, groups) | {REFERENCE: y_reference}
    data |= {name: value for name, value in per_sample.items() if value is not None}
    call = Call(bindings, data, axis, multioutput, member_axis)
    found = by_position(partial(_skill, nan_policy, num_groups), call)
    return found[_KEY] if groups is None else found


def _skill(nan_policy: NanPolicy, num_groups: int | None, call: Call) -> dict[str, Score]:
    losses = score_on_shared_samples(nan_policy, num_groups, call)
    loss, reference = losses["y_pred"][_KEY], losses[REFERENCE][_KEY]
    if isinstance(loss, float | np.ndarray) and isinstance(reference, float | np.ndarray):
        with np.errstate(all="ignore"):
            skill = 1 - np.divide(loss, reference)
        return losses["y_pred"] | {_KEY: skill if skill.ndim else float(skill)}
    return losses["y_pred"] | {_KEY: 1 - loss / reference}
