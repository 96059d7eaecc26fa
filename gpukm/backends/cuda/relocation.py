"""Launches that pick and weigh moves of centres, with one wait a round."""

from typing import Any

import numpy as np

from gpukm.backends.cuda import plan
from gpukm.backends.cuda.matrix import on_device, plain_matrix
from gpukm.backends.cuda.runtime import Runtime, run
from gpukm.backends.cuda.sums import LabelSums
from gpukm.backends.protocol import POWER_STEPS, SPLIT_ROWS, Rows
from gpukm.backends.state import Prospects, Record, Shortlist, Stakes


class Weigher:
    def __init__(self, runtime: Runtime, centers: Any, record: Record) -> None:
        self._runtime, self._centers, self.record = runtime, centers, record
        scores = plain_matrix(runtime, record.scores)
        self._usage = LabelSums(scores, None, record.labels, len(centers) + 1)

    def weigh(
        self,
        rows: Rows,
        donors: np.ndarray,
        victims: np.ndarray,
        reaches: np.ndarray,
        rng: np.random.Generator,
    ) -> Prospects:
        """`CenterTable.weigh_moves`."""
        upload = self._runtime.upload
        run(self._usage.launches)
        listed = upload(donors, np.int64), upload(victims, np.int64), upload(reaches)
        *found, halves = self._weighed(rows, *listed, rng)
        cuts, is_redundant = self._runtime.download_all(found)
        return Prospects(cuts[:, 0], cuts[:, 1], is_redundant > 0, halves)

    def shortlist(self, rows: Rows, stakes: Stakes, rng: np.random.Generator) -> Shortlist:
        """`CenterTable.shortlist`."""
        runtime, empty, (problems, k) = self._runtime, self._runtime.empty, stakes.costs.shape
        width, clusters = int(stakes.most.max()), problems * k
        count = min(stakes.donors_per_move * width, k)
        given = stakes.costs, stakes.values, stakes.is_young, stakes.most
        priced = runtime.upload(np.concatenate(given, axis=None, dtype=np.float64))
        losses, totals = empty(clusters), empty((problems, 2))
        victims, donors = empty((problems, width), np.int64), empty(problems * count, np.int64)
        victim_losses, reaches, errors = (
            empty(victims.shape),
            empty(victims.shape),
            empty(len(donors)),
        )
        common = {"usage": self._usage.sums, "k": k, "valued": empty(clusters)}
        picking = common | {"clusters": clusters, "width": width, "victim_losses": victim_losses}
        picking["most"] = priced[3 * clusters :]
        run([
            *self._usage.launches,
            runtime.bind(
                "price_clusters", {}, problems, min(plan.round_up(k, plan.WARP), 512),
                **common, stakes=priced, losses=losses, totals=totals,
            ),
            *[runtime.spread_over(
                "spare_worst", {}, clusters * plan.WARP, 128,
                valued=common["valued"], clusters=clusters, k=k, count=width // 4, losses=losses,
            )] * (width >= 4),
            runtime.spread_over(
                "pick_victims", {}, clusters * plan.WARP, 128, **picking, losses=losses,
                neighbourly=stakes.neighbourly, victims=victims, reaches=reaches,
            ),
            runtime.spread_over(
                "pick_donors", {}, clusters * plan.WARP, 128, **picking, count=count,
                per_move=stakes.donors_per_move, donors=donors, donor_errors=errors,
            ),
        ])  # fmt: skip
        *found, halves = self._weighed(rows, donors, victims, reaches, rng)
        cuts, is_redundant, totals, victims, victim_losses, donors, errors = runtime.download_all(
            [*found, totals, victims, victim_losses, donors, errors]
        )
        splits = np.flatnonzero(donors >= 0)
        prospects = Prospects(cuts[splits, 0], cuts[splits, 1], is_redundant > 0, halves)
        is_donor = donors.reshape(problems, count) >= 0
        listed = is_donor, donors[splits], errors[splits], splits
        return Shortlist(totals[:, 0], totals[:, 1], victims, victim_losses, *listed, prospects)

    def _weighed(
        self, rows: Rows, donors: Any, victims: Any, reaches: Any, rng: np.random.Generator
    ) -> tuple[Any, Any, Any]:
        """On the device: each donor's gain and rows, the redundant victims, and the halves."""
        runtime, empty, usage, count = self._runtime, self._runtime.empty, self._usage, len(donors)
        members, weights = empty((count, SPLIT_ROWS), np.int64), empty((count, SPLIT_ROWS))
        runtime.spread_over(
            "sample_members", {}, count * plan.WARP, 128,
            clusters=donors, count=count, order=usage.order, starts=usage.starts, usage=usage.sums,
            rows=self.record.rows, scores=self.record.scores, size=SPLIT_ROWS, phase=rng.random(),
            members=members, member_weights=weights,
        )()  # fmt: skip
        guess = runtime.upload(rng.standard_normal(SPLIT_ROWS))
        cuts, halves = empty((count, 2)), empty((count, 2, rows.d + 2))
        for block, own, sets in rows.gathered(members):
            matrix = block.matrix  # type: ignore[attr-defined]
            runtime.bind(
                "cut_sets", matrix.defines, len(own), SPLIT_ROWS,
                **matrix.arguments, members=on_device(runtime, own, np.int64),
                weights=weights[sets], guess=guess, steps=POWER_STEPS, lanes=matrix.lanes,
                halves=halves[sets], results=cuts[sets],
            )()  # fmt: skip
        is_redundant = empty(victims.shape)
        runtime.bind(
            "find_redundant", {}, victims.shape[::-1], SPLIT_ROWS, centers=self._centers, d=rows.d,
            victims=victims, reaches=reaches, is_redundant=is_redundant,
        )()  # fmt: skip
        return cuts, is_redundant, halves
