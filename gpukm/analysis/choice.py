"""Reads a table of measures for each k, and says which k they favour and why."""

from typing import Any, NamedTuple

import numpy as np

from gpukm.io.optional import require

TITLES = {
    "elbow": "the elbow",
    "calinski_harabasz": "Calinski-Harabasz",
    "gap": "the gap statistic",
    "silhouette": "the silhouette",
    "davies_bouldin": "Davies-Bouldin",
    "stability": "stability",
}  # in the order that settles a tied vote
# The gap must rise this far above its value for one cluster, beyond three standard errors.
LEAST_GAP_RISE = 0.03
# A measure backs any k that scores this near to its best, as a share of its range.
NEAR_BEST = 0.02
MAJORITY = 4


class KChoice(NamedTuple):
    """What `choose_k` returns. Printing it shows the table and the reason.

    Attributes
    ----------
    best_k : int
        1 if the data has no cluster structure.
    reason : str
    has_structure, measures_agree : bool
    favoured : dict
        The k that each measure puts first.
    table : dict of arrays
        The columns k, inertia, drop, elbow, silhouette, calinski_harabasz, davies_bouldin, gap,
        gap_error and stability, ready for `pandas.DataFrame`. NaN marks what is not defined.
    """

    best_k: int
    reason: str
    has_structure: bool
    measures_agree: bool
    favoured: dict[str, int]
    table: dict[str, np.ndarray]

    def __repr__(self) -> str:
        def cell(name: str, value: float) -> str:
            form = (
                "d"
                if name == "k"
                else ".6g"
                if name in ("inertia", "drop", "calinski_harabasz")
                else ".3f"
            )
            return "" if np.isnan(value) else format(value, form)

        columns = [[name, *(cell(name, v) for v in values)] for name, values in self.table.items()]
        padded = [[text.rjust(max(map(len, column))) for text in column] for column in columns]
        return "\n".join([*map("  ".join, zip(*padded, strict=True)), "", self.reason])

    def plot(self, figure: Any = None) -> Any:
        """Draw each measure against k, and return the Matplotlib figure. Needs the `plot` extra."""
        figure = figure or require("matplotlib.pyplot").figure()
        figure.set(size_inches=(11, 6), layout_engine="constrained")
        ks, names = self.table["k"], ["inertia", *list(TITLES)[1:]]
        for axes, name in zip(figure.subplots(2, 3, sharex=True).flat, names, strict=True):
            errors = self.table["gap_error"] if name == "gap" else None
            axes.errorbar(ks, self.table[name], errors, marker="o", markersize=3)
            title = (
                "Inertia and its elbow" if name == "inertia" else TITLES[name].removeprefix("the ")
            )
            axes.set_title(
                title[0].upper() + title[1:] + " (lower is better)" * (name == "davies_bouldin")
            )
            axes.locator_params(axis="x", integer=True)
            if (own := self.favoured.get("elbow" if name == "inertia" else name)) in ks:
                axes.plot(own, self.table[name][ks == own], "o", color="C1", markersize=9, zorder=1)
            if self.has_structure:
                axes.axvline(self.best_k, color="grey", linestyle=":")
        figure.supxlabel("k")
        figure.suptitle(f"Best k: {self.best_k}" if self.has_structure else "No cluster structure")
        return figure


def judged(table: dict[str, np.ndarray], shows_first: bool, largest: int) -> KChoice:
    """`table` starts at k = 1, shown only if `shows_first`. No k over `largest` wins."""
    shown = {name: column[0 if shows_first else 1 :] for name, column in table.items()}
    count = max(2, np.count_nonzero(table["k"] <= largest))
    table = {name: column[:count] for name, column in table.items()}
    ks, gaps, errors = table["k"], table["gap"], table["gap_error"]
    merits = {name: table[name][1:] * (-1 if name == "davies_bouldin" else 1) for name in TITLES}
    # Once the gap is within a standard error of its peak, more clusters add nothing.
    peak = 1 + (gaps - errors)[1:].argmax()
    enough = (gaps[1:] >= gaps[peak] - errors[peak]).argmax()
    merits["gap"] = np.arange(len(ks) - 1) == enough
    backing, favoured = {}, {}
    for name, merit in merits.items():
        if np.isfinite(merit).any():
            low, high = np.nanmin(merit[np.isfinite(merit)] * 1.0), np.nanmax(merit * 1.0)
            backing[name] = merit >= high - (NEAR_BEST * (high - low) if high < np.inf else 0)
            favoured[name] = int(ks[1 + np.nanargmax(merit)])
    votes = np.sum(list(backing.values()), axis=0)
    firsts = [[own == k for own in favoured.values()] for k in ks[1:]]
    best = max(
        range(len(votes)), key=lambda index: (votes[index], sum(firsts[index]), firsts[index])
    )
    best_k, backers = int(ks[1 + best]), [name for name in backing if backing[name][best]]
    favoured |= dict.fromkeys(set(backers) & {"stability"}, best_k)  # many k may be fully stable

    has_structure = bool(
        gaps[peak] - gaps[0] > LEAST_GAP_RISE + 3 * np.hypot(errors[peak], errors[0])
    )
    agree = has_structure and len(backers) >= min(MAJORITY, len(backing))
    if not has_structure:
        best_k, reason = 1, (
            "The data shows no cluster structure: at no k tried does it cluster clearly better "
            "than uniform noise. k-means can still divide it, into as many parts as suit you."
        )  # fmt: skip
    else:
        reason = f"k = {best_k} is favoured by {_listed([TITLES[name] for name in backers])}."
        if others := [f"{TITLES[n]} prefers {favoured[n]}" for n in backing if n not in backers]:
            reason += f" {'However,' if agree else 'The measures disagree:'} {_listed(others)}."
        if best_k == shown["k"][-1] < largest:
            reason += " That is the largest k tried, so try larger ones too."
    return KChoice(best_k, reason, has_structure, agree, favoured, shown)


def _listed(items: list[str]) -> str:
    return " and ".join(filter(None, [", ".join(items[:-1]), items[-1]]))
