"""Every number in the default fit's schedule, with its reason.

Work is in multiply-adds. None of these depends on the clock or the device, so a seed gives the same
schedule anywhere. What does differ by device, such as the size of a batch, comes from the backend.
"""

from dataclasses import dataclass

from gpukm.backends.protocol import PROBES


@dataclass(frozen=True)
class Tuning:
    # Choosing stages

    # The dearest Lloyd iteration that a local search may use: about a millisecond on two cores.
    # Above it, mini-batches take half the time, and end as low unless the tails are heavy.
    cheap_work: int = 2**25
    # The same for each problem of a batch, where the caller waits for many.
    cheap_batch_work: int = 2**24
    # Work that goes unnoticed in a call, about a quarter of a second, and so buys extra passes.
    affordable_work: int = 2**35
    # Up to this k x d, with many rows a cluster, bounds make late Lloyd iterations nearly free.
    light_row: int = 2**13
    # A mean of m rows is off by 1/m of its cluster's error, so a search sees differences of 1%.
    search_rows_per_cluster: int = 128
    fewest_search_rows: int = 8192
    # Seeds that training will move need only be spread well.
    seeding_rows_per_cluster: int = 8

    # Seeding

    # A round's proposals are compared with each other, so their number bounds a square table.
    most_proposals: int = 2048
    table_entries: int = 2**24
    proposal_values: int = 2**23
    # Greedy trials are judged on this many rows a seed. After Lloyd, the inertia is then that of
    # judging on all rows, to 0.3%.
    evaluation_rows_per_seed: int = 48
    fewest_evaluation_rows: int = 2**12
    most_evaluation_rows: int = 2**16
    # Bahmani et al. (2012) found that k-means|| gains nothing from more.
    parallel_rounds: int = 5

    # Local search

    # Any factor under 2 still lowers the inertia. This one about halves the iterations.
    relaxation: float = 1.6
    # A trial only has to show whether a move helps, not converge.
    trial_iterations: int = 12
    trial_gain: float = 2e-3
    most_search_iterations: int = 240
    # Nor does a search do more than this in all.
    search_work: int = 2**30
    # Failed moves in a row that end the search.
    patience: int = 8
    # Neighbours close the gap that a removed centre leaves, so a move is tried even if its gain
    # looks like only this share of its loss.
    optimism: float = 0.25

    # Mini-batch training

    # Three passes end below converged Lloyd from k-means++ on embeddings; eight add little.
    usual_passes: float = 3
    most_passes: float = 8
    # Centres that have each seen this many rows are settled, if every row has been seen.
    settling_rows: int = 4000
    fewest_passes: float = 1.25
    # Problems of a batch stop once each centre has seen this many rows, within these passes. That
    # ends just below 25 Lloyd iterations from random rows, and up to 2% above a single fit.
    batch_rows: int = 640
    fewest_batch_passes: float = 2
    most_batch_passes: float = 3
    # A batch has about half a row a cluster, within these counts a pass: more steps cost more in
    # updates than they gain.
    fewest_batches: int = 12
    most_batches: int = 24
    # A short plan has smaller batches, since centres only travel so far in a step.
    fewest_steps: int = 24
    # A batch is this many runs of adjacent rows, at least: sorted rows then still reach most
    # clusters, and a file needs few reads.
    runs_per_cluster: int = 4
    fewest_runs: int = 512
    # The decay's time constant grows geometrically from this many rows a centre to most of a pass.
    # A short one lets centres travel, and a long one removes their noise.
    first_memory_rows: float = 4
    last_memory_passes: float = 0.7
    # Hartigan's correction in full. Without it, centres with few rows starve.
    hartigan: float = 1.0
    # Enough rows to tell whether float32 or fp16 would blur the clusters.
    precision_rows: int = 512
    # Below this k, 8 groups are too large a share of the centres to save anything.
    two_level_clusters: int = 2048
    # Most groups then fit one tensor-core tile of 128 centres.
    group_size: int = 80

    # Projection

    # A training pass costs this many clusters' worth more for each column, in reading and summing.
    column_overhead: int = 256
    # Projecting must save at least a fifth, or it is not worth its small loss.
    projected_share: float = 0.8
    # The axes come from this many rows, and each width is tried on this many others.
    axis_rows: int = 4096
    probe_rows: int = 1024
    # The nearest centre in the projection may be farther than the true one by this over k, as a
    # share of the error. On sentence and token embeddings that costs about 0.1% of inertia.
    regret: float = 0.1
    # Scoring two centres one by one costs as much as this many in a product.
    head_overhead: int = 64
    # A row this many errors away in the axes left out might deserve a centre of its own.
    most_hidden: float = 4
    # The axes left out may hold this share of the seeds' error in those kept.
    hidden_share: float = 0.7

    # Relocation

    # Twice as many rounds, of half as many moves, find no lower inertia.
    rounds_per_pass: int = 2
    # A round moves at most this share of the centres, since moves are judged one by one.
    moved_share: float = 0.25
    most_moves: int = 2048
    # A large error does not always mean a good split, so several clusters are tried for each move.
    donors_per_move: int = 3
    # Any split of a sample seems to gain about a row's worth of error by chance. Some of that is
    # real once rows change sides, so this much is taken off.
    chance_gain: float = 0.5
    # Two centres closer than this many times one's utility a row are each other's second choice.
    neighbourly: float = 2.0
    # Moved centres get this long to settle, which lets them see all their rows.
    settling_passes: float = 1.0
    # Training gets another pass, a few times at most, if moves promise this share of inertia. On
    # image patches the pass then gains about 0.6%; embeddings get one only at large k.
    worth_a_pass: float = 0.002
    # Relocation ends once no round in a whole pass has promised this share.
    worth_a_round: float = 0.001
    extra_passes: int = 8

    def searched_clusters(self, k: int) -> int:
        """How many centres and coarse centroids the two-level search scores."""
        return PROBES * self.group_size + k // self.group_size


TUNING = Tuning()
