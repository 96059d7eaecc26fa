"""Checks on the settings that callers pass in."""

import math
from collections.abc import Collection
from numbers import Integral, Real
from typing import Any

import numpy as np


def check_count(name: str, value: Any, least: int = 1) -> int:
    if not isinstance(value, Integral) or int(value) < least:
        raise ValueError(f"{name} must be an integer of at least {least}, not {value!r}.")
    return int(value)


def check_amount(name: str, value: Any) -> float:
    if not isinstance(value, Real) or not 0 <= float(value) < math.inf:
        raise ValueError(f"{name} must be a finite number of at least 0, not {value!r}.")
    return float(value)


def check_effort(value: Any) -> float:
    if not isinstance(value, Real) or not 0.1 <= float(value) <= 100:
        raise ValueError(f"effort must be a number from 0.1 to 100, not {value!r}.")
    return float(value)


def check_outlier_factor(value: Any) -> float | None:
    if value is not None and not (isinstance(value, Real) and 1 <= float(value) < math.inf):
        raise ValueError(f"outlier_factor must be None or a number of at least 1, not {value!r}.")
    return None if value is None else float(value)


def check_init_size(name: str, value: Any, k: int) -> int | None:
    return None if value is None else check_count(name, value, least=k)


def check_choice(name: str, value: Any, choices: Collection[str]) -> str:
    if not isinstance(value, str) or value not in choices:
        raise ValueError(f"{name} must be one of {', '.join(map(repr, choices))}, not {value!r}.")
    return value


def as_generator(random_state: Any) -> np.random.Generator:
    """None gives fresh entropy, not NumPy's global state. A caller's own generator advances."""
    if isinstance(random_state, np.random.RandomState):
        return np.random.default_rng(random_state.randint(2**31, size=4))
    if random_state is None or isinstance(random_state, np.random.Generator):
        return np.random.default_rng(random_state)
    return np.random.default_rng(check_count("random_state", random_state, least=0))
