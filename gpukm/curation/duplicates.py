"""`find_duplicates`."""

from contextlib import ExitStack, closing
from typing import Any, NamedTuple

import numpy as np

from gpukm.backends import arrays
from gpukm.backends.select import choose_backend
from gpukm.curation.corpus import Budget, Corpus
from gpukm.curation.criterion import DEFAULT_THRESHOLD, Criterion, as_criterion
from gpukm.curation.greedy import Greedy
from gpukm.curation.join import Join, OverAllowance
from gpukm.curation.ordering import row_order
from gpukm.curation.progress import Progress
from gpukm.curation.sketch import Sketch
from gpukm.datasets.placement import as_bytes

# What counting at a stricter level may cost: a multiple of the main search, or multiply-adds.
EXTRA_SHARE = 2
UNNOTICED_WORK = 2**37


class Duplicates(NamedTuple):
    """What `find_duplicates` returns: three arrays with an entry for each row of `X`.

    Attributes
    ----------
    keep : bool array
    duplicate_of : int64 array
        The first kept row, in the chosen order, that the row matches; -1 for a kept row. With
        `against`, the first row of that set.
    similarity : float64 array
        The cosine to that row or, with `radius`, the distance. NaN for a kept row.
    """

    keep: Any
    duplicate_of: Any
    similarity: Any


def find_duplicates(
    X: Any,
    threshold: float = DEFAULT_THRESHOLD,
    *,
    radius: float | None = None,
    order: Any = "first",
    centers: Any = None,
    against: Any = None,
    memory_limit: int | str | None = None,
    device: str = "auto",
    verbose: bool = False,
) -> Duplicates:
    """Find near-duplicate rows, exactly.

    Rows are taken in order, and each is kept unless it matches an earlier row that was kept. So
    every removed row matches a kept one, and no two kept rows match. The result is that of
    comparing all pairs in float64, on any device and under any memory limit.

    Parameters
    ----------
    X : array-like of shape (n_samples, n_features), or Dataset
    threshold : float, default=0.95
        Rows match if their cosine is at least this. A row of zeros matches nothing.
    radius : float, optional
        In place of `threshold`: rows match if their Euclidean distance is at most this.
    order : "first", "farthest", "nearest", or array-like of shape (n_samples,), default="first"
        Which of some matching rows is kept: the first in the data, the farthest from its cluster's
        centre, the nearest to it, or the one with the highest score. Ties go to the first.
    centers : array-like of shape (n_clusters, n_features), optional
        The centres for "farthest" and "nearest". By default, k-means on a fixed sample gives them.
    against : array-like of shape (n_others, n_features), or Dataset, optional
        Remove the rows that match a row of this set, such as a test set. The rows of `X` are then
        not compared with each other.
    memory_limit : int or str, optional
        Bytes, or a size such as "2GB". What does not fit goes through a temporary file.
    device : str, default="auto"
        As for `KMeans`.
    verbose : bool, default=False
        Show a progress bar.

    Returns
    -------
    Duplicates
        `keep`, `duplicate_of` and `similarity`, of the type and on the device of `X`.

    Examples
    --------
    >>> keep, duplicate_of, similarity = find_duplicates([[3, 4], [1, 0], [4, 3]], 0.95)
    >>> keep.tolist(), duplicate_of.tolist(), similarity.tolist()
    ([True, True, False], [-1, -1, 0], [nan, nan, 0.96])
    """
    found, _ = deduplicate(
        X, [as_criterion(threshold, radius)], order, centers, against, memory_limit, device, verbose
    )
    return Duplicates(*(arrays.like(X, part) for part in found))


def deduplicate(
    X: Any,
    criteria: list[Criterion],
    order: Any,
    centers: Any,
    against: Any,
    memory_limit: int | str | None,
    device: str,
    verbose: bool,
) -> tuple[Duplicates, list[int | None]]:
    """The result under the first criterion, which is the loosest, and how many each removes.

    A count is None if it would take far longer than the result did.
    """
    limit, criterion = as_bytes(memory_limit), criteria[0]
    if against is not None and not (isinstance(order, str) and order == "first"):
        raise ValueError("order has no effect with against, which removes every row that matches.")
    host, backend = choose_backend("cpu").backend, choose_backend(device, X).backend
    corpus, rng = Corpus(X, against), np.random.default_rng(0)
    with host.active(), backend.active(), ExitStack() as stack:
        progress = stack.enter_context(closing(Progress(verbose)))
        limit = limit or min(host.usable_bytes(), backend.usable_bytes())
        budget = Budget.within(limit, corpus.total)
        in_order = row_order(order, centers, corpus, criterion, backend, budget, progress)
        in_order = np.append(np.arange(corpus.n, corpus.total), in_order)
        ranks = np.empty(corpus.total, np.uint32)
        ranks[in_order] = np.arange(corpus.total)

        sketch = stack.enter_context(closing(Sketch(corpus, criterion, budget, rng, progress)))
        in_order = in_order[sketch.can_match[in_order]]
        others = np.count_nonzero(in_order >= corpus.n)
        left, right = (in_order, None) if against is None else np.split(in_order, [others])
        join = Join(sketch, backend, budget, rng)
        greedy = Greedy(join, criterion, ranks)
        progress.begin("comparing")
        matches = greedy.settle(left, right, progress)
        result = Duplicates(greedy.keep[: corpus.n], greedy.duplicate_of, greedy.values)
        counts: list[int | None] = [greedy.removed]
        # A crowd that is quick to remove may be slow to tell apart, and only a count is at stake.
        allowance = max(EXTRA_SHARE * join.work, UNNOTICED_WORK)
        for stricter in criteria[1:]:
            greedy, join.allowance = Greedy(join, stricter, ranks), join.work + allowance
            try:
                if matches is None:
                    progress.begin(f"counting at {stricter.level:g}")
                    matches = greedy.settle(left, right, progress)
                else:
                    greedy.apply(matches)
                counts.append(greedy.removed)
            except OverAllowance:
                counts.append(None)
    if against is not None:
        result.duplicate_of[~result.keep] -= corpus.n
    return result, counts
