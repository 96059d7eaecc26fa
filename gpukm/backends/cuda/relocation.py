"""Launches that pick, weigh and make moves of centres, with one wait a round."""

import math
from functools import cached_property
from typing import Any

import numpy as np

from gpukm.backends.cuda import plan
from gpukm.backends.cuda.matrix import on_device, plain_matrix
from gpukm.backends.cuda.runtime import Runtime, run
from gpukm.backends.cuda.sums import LabelSums
from gpukm.backends.protocol import POWER_STEPS, SPLIT_ROWS, Rows
from gpukm.backends.state import Prospects, Record, Shortlist, Stakes


class Relocator:
    """For one table and record. A round's arrays on the device overwrite those of the last."""

    def __init__(self, runtime: Runtime, centers: Any, record: Record) -> None:
        self._runtime, self._centers, self.record = runtime, centers, record
        self._arrays: dict[str, Any] = {}

    @cached_property
    def _usage(self) -> LabelSums:
        scores = plain_matrix(self._runtime, self.record.scores)
        return LabelSums(scores, None, self.record.labels, len(self._centers) + 1)

    def _scratch(self, name: str, *shape: int, dtype: Any = np.float64) -> Any:
        size, known = math.prod(shape), self._arrays.get(name)
        if known is None or known.size < size:
            known = self._arrays[name] = self._runtime.empty(shape, dtype)
        return known if known.shape == shape else known.reshape(-1)[:size].reshape(shape)

    def _upload(self, name: str, host: np.ndarray, dtype: Any = np.float64) -> Any:
        return self._runtime.write(self._scratch(name, *host.shape, dtype=dtype), host)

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
        gains, counts, is_redundant = self._runtime.download_all(found)
        return Prospects(gains, counts, is_redundant.view(bool), halves)

    def shortlist(self, rows: Rows, stakes: Stakes, rng: np.random.Generator) -> Shortlist:
        """`CenterTable.shortlist`. Every slot is weighed, and one with no donor gains nothing."""
        runtime, scratch, (problems, k) = self._runtime, self._scratch, stakes.costs.shape
        width, clusters = int(stakes.most.max()), problems * k
        count = min(stakes.donors_per_move * width, k)
        costs = self._upload("costs", stakes.costs)
        values = costs if stakes.values is stakes.costs else self._upload("values", stakes.values)
        is_young = self._upload("is_young", stakes.is_young.view(np.uint8), np.uint8)
        losses, totals = scratch("losses", clusters), scratch("totals", problems, 2)
        victims = scratch("victims", problems, width, dtype=np.int64)
        victim_losses = scratch("victim_losses", problems, width)
        reaches = scratch("reaches", problems, width)
        donors = scratch("donors", problems * count, dtype=np.int64)
        errors = scratch("errors", problems * count)
        common = {"usage": self._usage.sums, "k": k, "valued": scratch("valued", clusters)}
        picking = common | {"clusters": clusters, "width": width, "victim_losses": victim_losses}
        picking["most"] = self._upload("most", stakes.most, np.int64)
        run([
            *self._usage.launches,
            runtime.bind(
                "price_clusters", {}, problems, min(plan.round_up(k, plan.WARP), 512),
                **common, costs=costs, values=values, is_young=is_young, losses=losses,
                totals=totals,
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
        gains, counts, is_redundant, totals, victims, victim_losses, donors, errors = (
            runtime.download_all([*found, totals, victims, victim_losses, donors, errors])
        )
        prospects = Prospects(gains, counts, is_redundant.view(bool), halves)
        weighed = np.ones((problems, count), bool), donors, errors, prospects
        return Shortlist(totals[:, 0], totals[:, 1], victims, victim_losses, *weighed)

    def _weighed(
        self, rows: Rows, donors: Any, victims: Any, reaches: Any, rng: np.random.Generator
    ) -> tuple[Any, Any, Any, Any]:
        """On the device: each donor's gain and rows, the redundant victims, and the halves."""
        runtime, scratch, usage, count = self._runtime, self._scratch, self._usage, len(donors)
        members = scratch("members", count, SPLIT_ROWS, dtype=np.int64)
        weights = scratch("weights", count, SPLIT_ROWS)
        runtime.spread_over(
            "sample_members", {}, count * plan.WARP, 128,
            clusters=donors, count=count, order=usage.order, starts=usage.starts, usage=usage.sums,
            rows=self.record.rows, scores=self.record.scores, size=SPLIT_ROWS, phase=rng.random(),
            members=members, member_weights=weights,
        )()  # fmt: skip
        guess = self._upload("guess", rng.standard_normal(SPLIT_ROWS))
        gains, counts = scratch("gains", count), scratch("counts", count, dtype=np.uint8)
        halves = scratch("halves", count, 2, rows.d + 2)
        for block, own, sets in rows.gathered(members):
            matrix = block.matrix  # type: ignore[attr-defined]
            runtime.bind(
                "cut_sets", matrix.defines, len(own), SPLIT_ROWS,
                **matrix.arguments, members=on_device(runtime, own, np.int64),
                weights=weights[sets], guess=guess, steps=POWER_STEPS, lanes=matrix.lanes,
                halves=halves[sets], gains=gains[sets], counts=counts[sets],
            )()  # fmt: skip
        is_redundant = scratch("is_redundant", *victims.shape, dtype=np.uint8)
        runtime.bind(
            "find_redundant", {}, victims.shape[::-1], SPLIT_ROWS, centers=self._centers, d=rows.d,
            victims=victims, reaches=reaches, is_redundant=is_redundant,
        )()  # fmt: skip
        return gains, counts, is_redundant, halves

    def restart(self, halves: Any, moves: np.ndarray, **table: Any) -> None:
        """`CenterTable.restart`, with the `table` as restart_centers takes it."""
        runtime, none, labels = self._runtime, len(self._centers), self.record.labels
        restarted = runtime.clear(self._scratch("restarted", none + 1, dtype=np.int32))
        runtime.spread_over(
            "restart_centers", {}, len(moves) * plan.WARP, 128, **table, halves=halves,
            moves=self._upload("moves", moves, np.int64), count=len(moves), restarted=restarted,
        )()  # fmt: skip
        runtime.spread_over(
            "forget_labels", {}, len(labels), 256,
            restarted=restarted, none=none, n=len(labels), labels=labels,
        )()  # fmt: skip
