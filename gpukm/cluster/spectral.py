"""The nearest-neighbour graph of some rows, and the eigenvectors that show its clusters."""

from typing import Any, NamedTuple

import numpy as np
from scipy import sparse
from scipy.sparse import csgraph, linalg

from gpukm.backends.protocol import Block

DENSE_ROWS = 128
# A graph this narrow, for each root of its rows, is about flat. Lanczos crawls on it, but its
# factors stay sparse. Rows in a plane measure 2 to 7, and 10,000 or more in space over 8.
FLAT_BANDWIDTH = 8
SHIFT = 1e-8
TILE_VALUES = 2**18


class Copies(NamedTuple):
    """Groups of equal rows, in the order of their first rows."""

    firsts: np.ndarray
    groups: np.ndarray  # for each row
    sizes: np.ndarray


def copies_of(rows: Block) -> Copies:
    """By a hash of each row. A row that only collides with another stays in a group of its own."""
    index, step = np.arange(rows.n), max(1, TILE_VALUES // rows.d)
    factors = np.random.default_rng(0).integers(2**63, size=rows.d, dtype=np.uint64) * 2 + 1
    hashes = np.empty(rows.n, np.uint64)
    for start in range(0, rows.n, step):
        bits = (rows.take(index[start : start + step]) + 0.0).view(np.uint64)
        hashes[start : start + step] = (bits ^ (bits >> 32)) @ factors
    _, firsts, groups = np.unique(hashes, return_index=True, return_inverse=True)
    originals = firsts[groups]
    later = np.flatnonzero(originals != index)
    for start in range(0, len(later), step):
        own = later[start : start + step]
        own = own[(rows.take(own) != rows.take(originals[own])).any(axis=1)]
        originals[own] = own
    groups = (np.cumsum(originals == index) - 1)[originals]
    return Copies(np.flatnonzero(originals == index), groups, np.bincount(groups))


def neighbor_graph(distinct: Block, copies: Copies, count: int) -> Any:
    """As scikit-learn's: 1 for mutual neighbours and 0.5 for others, with each row its own.

    Only distinct rows are searched, since ties among copies would take quadratic time.
    """
    n = len(copies.groups)
    found = distinct.top_k(distinct.as_centers(np.arange(distinct.n)), min(count, distinct.n))[1]
    if distinct.n < n:
        sizes, members = copies.sizes[found], copies.groups.argsort(stable=True)
        taken = (count - (sizes.cumsum(axis=1) - sizes)).clip(0, sizes).ravel()
        shifts = (copies.sizes.cumsum() - copies.sizes)[found.ravel()] - (taken.cumsum() - taken)
        found = members[np.arange(distinct.n * count) + shifts.repeat(taken)]
        found = found.reshape(-1, count)[copies.groups]
        is_left_out = (found != np.arange(n)[:, None]).all(axis=1)
        found[is_left_out, -1] = np.flatnonzero(is_left_out)
    starts = np.arange(0, found.size + 1, count)
    graph = sparse.csr_array((np.full(found.size, 0.5), found.ravel(), starts), (n, n))
    return graph + graph.T


def contracted(graph: Any, copies: Copies) -> Any:
    """One node for each distinct row. Only the links between its copies remain as a loop."""
    graph = graph - sparse.diags_array(graph.diagonal())
    n, count = len(copies.groups), len(copies.firsts)
    if count == n:
        return graph
    merging = sparse.csr_array((np.ones(n), copies.groups, np.arange(n + 1)), (n, count))
    return merging.T.tocsr() @ graph @ merging


def pieces_of(graph: Any) -> tuple[int, np.ndarray]:
    return csgraph.connected_components(graph, directed=False)


def merged_pieces(rows: Block, pieces: np.ndarray, sizes: np.ndarray, k: int) -> np.ndarray:
    """Labels for the k largest pieces. Each other piece joins the one that it comes nearest to."""
    largest = np.sort(np.argsort(-np.bincount(pieces, sizes), stable=True)[:k])
    is_kept = np.isin(pieces, largest)
    homes = np.arange(pieces.max() + 1)
    if not is_kept.all():
        kept, others = np.flatnonzero(is_kept), np.flatnonzero(~is_kept)
        distances, found = rows.subset(others, None).top_k(rows.as_centers(kept), 1)
        order = distances[:, 0].argsort(stable=True)
        small, firsts = np.unique(pieces[others[order]], return_index=True)
        homes[small] = pieces[kept[found[order[firsts], 0]]]
    return largest.searchsorted(homes).astype(np.int32)[pieces]


def embedding(
    graph: Any, pieces: np.ndarray, size: int, tolerance: float, rng: np.random.Generator
) -> np.ndarray:
    """The normalised Laplacian's `size` lowest eigenvectors, over the root of each row's degree.

    Each piece gives a known one. Those are projected out, since a solver may miss repeats.
    """
    n, count = len(pieces), int(pieces.max()) + 1
    roots = np.sqrt(np.maximum(graph.sum(axis=1), 0.5))
    scaling = sparse.diags_array(1 / roots)
    walk = (scaling @ graph @ scaling).tocsr()
    entries = roots / np.sqrt(np.bincount(pieces, roots**2))[pieces]
    known = sparse.csr_array((entries, pieces, np.arange(n + 1)), (n, count))

    def rest_of(vectors: np.ndarray) -> np.ndarray:
        return vectors - known @ (known.T @ vectors)

    if (wanted := min(size, n) - count) <= 0:
        found = np.empty((n, 0))
    elif n <= max(DENSE_ROWS, 3 * size):
        found = np.linalg.eigh(rest_of(rest_of(walk.toarray() + 2 * np.eye(n)).T))[1][:, -wanted:]
    else:
        operator = linalg.LinearOperator((n, n), _magnifier(walk, rest_of), dtype=np.float64)
        found = linalg.eigsh(
            operator, wanted, which="LA", v0=rest_of(rng.standard_normal(n)),
            ncv=min(n - count, max(2 * wanted + 1, 32)), tol=tolerance,
        )[1]  # fmt: skip
    return np.hstack([known.toarray(), found]) / roots[:, None]


def _magnifier(walk: Any, rest_of: Any) -> Any:
    """A product whose largest eigenvalues belong to the vectors wanted."""
    n = walk.shape[0]
    ranks = csgraph.reverse_cuthill_mckee(walk, symmetric_mode=True).argsort()
    links = walk.tocoo()
    if np.abs(ranks[links.row] - ranks[links.col]).max() > FLAT_BANDWIDTH * n**0.5:
        return lambda vector: rest_of(walk @ vector + vector)
    laplacian = ((1 + SHIFT) * sparse.eye_array(n) - walk).tocsc()
    factors = linalg.splu(laplacian, "MMD_AT_PLUS_A", 0, options={"SymmetricMode": True})
    return lambda vector: rest_of(factors.solve(rest_of(vector)))
