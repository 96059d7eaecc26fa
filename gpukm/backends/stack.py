"""What a backend offers for many Euclidean problems of one shape, stacked in one block of rows."""

from typing import Any, NamedTuple, Protocol

import numpy as np

# Every problem's centres, rounded to the rows' centre type, in a form of the backend's choice.
Centers = Any


class Descent(NamedTuple):
    """How Lloyd runs. Each problem stops by itself."""

    max_iter: int
    gain: float  # stop once moving to the means lowers the inertia by no more than this share
    stride: float  # how far to overshoot the means, except in the last or a very large step


class Solved(NamedTuple):
    """On the host, with exact labels."""

    centers: np.ndarray  # (problems, k, d)
    labels: np.ndarray  # (problems, n)
    inertias: np.ndarray


class Stack(Protocol):
    def seed(self, uniforms: np.ndarray) -> Centers:
        """Greedy D² seeds, from random draws of shape (problems, k, trials)."""

    def place(self, centers: np.ndarray) -> Centers:
        """Host centres of shape (problems, k, d), as the other methods take them."""

    def step(self, centers: Centers) -> Centers:
        """Move each centre that has rows to their mean. `centers` may be overwritten."""

    def descend(self, centers: Centers, descent: Descent) -> Solved:
        """Lloyd. In each iteration, a problem's first empty cluster gets its farthest row."""

    def solve(self, uniforms: np.ndarray, descent: Descent) -> Solved:
        """`seed`, then `descend`."""
