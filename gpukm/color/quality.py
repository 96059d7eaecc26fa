"""Quality on pngquant's scale of 0 to 100, and the search for the fewest colours that reach one."""

import math
import re
from collections.abc import Callable
from numbers import Integral
from typing import Any, NamedTuple

import numpy as np

from gpukm.backends.pixels import Palette, Pools, Space, to_rgba
from gpukm.color.palette import Problem, nearest_entries

# pngquant compares sRGB values raised to this power, and lets no colour weigh more than this share
# of the pixels, so a plain background cannot hide errors in what stands on it.
EXPONENT = 0.5499 / 0.45455
HEAVIEST_SHARE = 0.1
# A palette from a perceptual space has a quarter more of this error than an sRGB one as long, yet
# looks better.
PERCEPTUAL_DISCOUNT = 0.8
# pngquant refines its palette after reaching the target, and so ends well within the error allowed,
# the more so with few colours. Its users have chosen their numbers by such results. These are the
# counts, and the shares of that error which match them.
HEADROOM = (24, 128), (0.38, 0.65)
# The search ends once the count is known to within this share.
TOLERANCE = 1 / 32
# Until two fits say otherwise, the error falls as this power of the count.
USUAL_SLOPE = -0.9

_LEVELS = (np.arange(256) / 255) ** EXPONENT
_SCALE = np.arange(101)
# The most error that each quality allows. The second term widens the lowest qualities.
_ERRORS = 2.5 / (210 + _SCALE) ** 1.2 * (100.1 - _SCALE) / 100
_ERRORS += np.maximum(0.016 / (0.001 + _SCALE) - 0.001, 0)
_ERRORS[[0, 100]] = math.inf, 0


class Quality(NamedTuple):
    least: int
    target: int


class QualityError(ValueError):
    """The palette falls short of the least quality asked for."""


def as_quality(value: Any) -> Quality | None:
    """From a target, or a pair of the least quality and the target."""
    if value is None:
        return None
    pair = tuple(value) if isinstance(value, tuple | list) else (0, value)
    is_pair = len(pair) == 2 and all(isinstance(number, Integral) for number in pair)
    if not (is_pair and 0 <= pair[0] <= pair[1] <= 100):
        raise ValueError(
            f"quality must be an integer from 0 to 100, or a rising pair of them, not {value!r}."
        )
    return Quality(int(pair[0]), int(pair[1]))


def parse_quality(text: str) -> Quality:
    """MIN-MAX, MIN-, -MAX, or MAX, whose least is nine tenths of it, as in pngquant."""
    if match := re.fullmatch(r"(\d{0,3})(-?)(\d{0,3})", text.strip()):
        low, dash, high = match.groups()
        if low and not dash and not high:
            low, high = str(int(low) * 9 // 10), low
        if (low or high) and int(low or 0) <= int(high or 100) <= 100:
            return Quality(int(low or 0), int(high or 100))
    raise ValueError(f"--quality must be MIN-MAX, each from 0 to 100, such as 65-80; not {text!r}.")


def palette_error(pools: Pools, codes: np.ndarray, space: Space | None) -> float:
    """The mean over pixels of each channel's worse squared error, over black or over white."""
    shown = codes[nearest_entries(pools, codes, space)]
    true, seen = to_rgba(pools.codes), to_rgba(shown)
    alpha, seen_alpha = true[:, 3:] / 255, seen[:, 3:] / 255
    over_black = _LEVELS[true[:, :3]] * alpha - _LEVELS[seen[:, :3]] * seen_alpha
    errors = np.maximum(np.square(over_black), np.square(over_black + seen_alpha - alpha))
    weights = np.minimum(pools.weights, HEAVIEST_SHARE * pools.weights.sum())
    return float(weights @ errors.sum(axis=1) / weights.sum()) * (
        PERCEPTUAL_DISCOUNT if space else 1
    )


def quality_of(error: float) -> int:
    return int(np.count_nonzero(error <= _ERRORS)) - 1


def fewest_colors(
    problem: Problem, most: int, target: int, space: Space | None, learn: Callable[[int], Palette]
) -> Palette:
    """The shortest palette that reaches `target` with headroom, or else the one of `most` entries.

    Error is nearly a power of the count, so a few secant steps on their logarithms find it.
    """
    if target == 100:
        return learn(most)
    allowed = min(_ERRORS[target], 1e9)
    most = min(most, problem.pools.distinct + len(problem.fixed))
    short, enough, best = problem.fewest - 1, most + 1, None
    size, slope, previous = min(most, max(problem.fewest, 48)), USUAL_SLOPE, None
    while True:
        palette = learn(size)
        error = max(palette_error(problem.pools, palette.codes, space), 1e-12)
        error /= float(np.interp(size, *HEADROOM))
        if error <= allowed:
            enough, best = size, palette
        else:
            short = size
        if short == most or (best and enough - short <= max(1, TOLERANCE * enough)):
            return best or palette
        if previous and abs(step := math.log(size / previous[0])) > 0.2:
            slope = min(max(math.log(error / previous[1]) / step, -3), -0.4)
        previous = size, error
        guess = math.ceil(size * (allowed / error) ** (1 / slope))
        margin = max(1, int(TOLERANCE * size))  # a smaller step would settle nothing
        size = min(max(min(guess, enough - margin), short + margin), enough - 1)
