"""Counts colours and pools similar ones, so that k-means has thousands of rows, not millions."""

from typing import NamedTuple

import numpy as np

from gpukm.backends.pixels import OPAQUE, Pools, to_rgba

RANKS = 256
# A level's bits, four apart. A key has the bits of alpha, green, red and blue in turn.
_SPREAD = sum((np.arange(256, dtype=np.uint32) >> bit & 1) << 4 * bit for bit in range(8))
_KEY_PARTS = np.array([_SPREAD << shift for shift in (1, 2, 0, 3)])


class Counted(NamedTuple):
    codes: np.ndarray  # ascending
    counts: np.ndarray


def run_starts(ordered: np.ndarray) -> np.ndarray:
    return np.flatnonzero(np.concatenate([[True], ordered[1:] != ordered[:-1]]))


def count_sorted(codes: np.ndarray) -> Counted:
    starts = run_starts(codes)
    return Counted(codes[starts], np.diff(starts, append=len(codes)))


def merge_counts(parts: list[Counted]) -> Counted:
    codes, counts = (np.concatenate(column) for column in zip(*parts, strict=True))
    order = np.argsort(codes, kind="stable")  # merges sorted runs
    codes = codes[order]
    starts = run_starts(codes)
    return Counted(codes[starts], np.add.reduceat(counts[order], starts))


def sort_with_order(values: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Each uint32's index rides in the low bits, since sorting is much quicker than argsort."""
    both = values.astype(np.uint64) << 32
    both |= np.arange(len(values), dtype=np.uint64)
    both.sort()
    return (both >> 32).astype(np.uint32), (both & 0xFFFFFFFF).view(np.int64)


def keys_of(codes: np.ndarray) -> np.ndarray:
    red, green, blue, alpha = map(np.take, _KEY_PARTS, to_rgba(codes).T)
    return red | green | blue | alpha


def fork_ranks(weights: np.ndarray, bits: np.ndarray) -> np.ndarray:
    """About 4 log2(pixels x squared size), for forks that split at these bits of the key."""
    return (weights.astype(np.float32).view(np.int32) >> 21) - 4 * 127 + 2 * bits


def pool_colors(colors: Counted, points: np.ndarray, most: int) -> Pools:
    """`points` are those of the colours."""
    codes, counts = colors
    keys, order = sort_with_order(keys_of(codes))
    codes, counts = codes[order], counts[order]
    passed = np.concatenate([[0], np.cumsum(counts)])
    starts = np.arange(len(codes))
    if len(codes) > most:
        starts = np.concatenate([[0], _cuts(keys, passed, most - 1)])
    weights = np.diff(passed[starts], append=passed[-1])
    middles = passed.searchsorted(passed[starts] + weights // 2, "right") - 1
    return Pools(
        codes[middles],
        weights,
        np.add.reduceat(points.take(order, axis=1) * counts, starts, axis=1),
        len(codes),
        int(counts[0]) * int(codes[0] == 0),
        int(counts @ (codes >= OPAQUE)),
    )


def fork_ranges(keys: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """For each two neighbouring keys, where the fork between them starts and ends, and its bit."""
    bits = np.frexp(keys[1:] ^ keys[:-1])[1] - 1
    below = np.uint32(0xFFFFFFFF) >> (31 - bits).astype(np.uint32)
    return keys.searchsorted(keys[1:] & ~below), keys.searchsorted(keys[1:] | below, "right"), bits


def _cuts(keys: np.ndarray, passed: np.ndarray, most: int) -> np.ndarray:
    first, last, bits = fork_ranges(keys)
    ranks = fork_ranks(passed[last] - passed[first], bits)
    at_or_above = np.bincount(ranks, minlength=RANKS)[::-1].cumsum()
    return 1 + np.flatnonzero(ranks >= RANKS - at_or_above.searchsorted(most, "right"))
