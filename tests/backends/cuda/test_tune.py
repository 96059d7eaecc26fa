"""`gpukm tune`, with an emulated card in its child process, and the use of what it stores."""

import os
import time
from functools import partial

import pytest

from bench import plans
from gpukm import KMeans
from gpukm.backends.cuda import check, plan, probe, records, trials, tuned, tuning
from gpukm.backends.cuda.plan import TensorPlan
from tests import emulator
from tests.data import blobs

pytestmark = pytest.mark.usefixtures("own_cache")
HOPPER = plan.Limits(90, 1, emulator.CARDS[90])


def emulated_child(parent, *arguments, faults=None, few=True):
    """`faults` says what becomes of plans, by how their names start."""
    emulator.insert(emulator.Card())
    every, check_plan = plan.candidate_plans, check.check_plan
    plan.candidate_plans = lambda *given: [
        own for own in every(*given) if (own[1:5] == (4, 64, 4, 0) if few else not own.wgmma)
    ]

    def faulty(runtime, tiles, d):
        fault = next(
            (own for name, own in (faults or {}).items() if tiles.name.startswith(name)), 0
        )
        if fault == "crash":
            os._exit(1)
        if fault == "hang":
            time.sleep(600)
        if fault == "wrong":
            raise check.CheckFailed("a label is wrong")
        check_plan(runtime, tiles, d)

    check.check_plan = faulty
    trials.serve(parent, *arguments)


@pytest.fixture
def tune(emulate, run, monkeypatch):
    def command(*arguments, **options):
        real = partial(tuning.Tuning, sizes=plans.TOY, serve=partial(emulated_child, **options))
        with monkeypatch.context() as patch:
            patch.setattr(tuning, "Tuning", real)
            outcome = run("tune", *arguments)
        emulate()
        return outcome

    return command


def test_tuning_stores_every_survivor_and_can_be_undone(tune, run, emulate):
    status, output, errors = tune()
    assert (status, errors) == (0, "")
    assert output.count("%") == 5 and output.count("products alone") == 4
    assert "FAILED" not in output and "At 64 columns: " in output
    assert len(probe.probe(0).runtime.timings) == 5
    assert run("tune", "--reset")[0] == 0
    emulate()
    assert probe.probe(0).runtime.timings == ()


@pytest.mark.slow
def test_tuning_outlives_kernels_that_crash_hang_or_err(tune, monkeypatch):
    tune()  # so that no trial waits for the compiler
    monkeypatch.setattr(tuning, "TRIAL_SECONDS", 10)
    faults = {"wgmma fp16": "crash", "wgmma int8": "hang", "mma int8": "wrong"}
    status, output, _ = tune(faults=faults)
    assert status == 0
    assert all(cause in output for cause in ("crashed", "ran out of time", "label is wrong"))
    assert [own.tiles.name[:8] for own in probe.probe(0).runtime.timings] == ["mma fp16"] * 2


@pytest.mark.slow
def test_a_default_that_fails_in_tuning_is_not_used(tune, emulate):
    assert "direct differences" in tune(faults={"mma fp16, 128": "wrong"})[1]
    emulate(checks=True)
    with pytest.warns(UserWarning, match="failed its check"):
        KMeans(2, device="cuda").fit(blobs(40, 64))


@pytest.mark.slow
def test_every_portable_candidate_passes_and_reaches_the_benchmark(emulate):
    own = tuning.Tuning(0, plans.TOY._replace(columns=(128,)), partial(emulated_child, few=False))
    own.run(600)
    assert own.is_complete and not own.failures
    assert len(own.timings) == sum(not tiles.wgmma for tiles in plan.candidate_plans(128, HOPPER))
    assert all("of the ceiling" in line.note for line in plans.lines(own))


@pytest.mark.parametrize("capability", [75, pytest.param(89, marks=pytest.mark.slow)])
def test_the_trials_of_other_cards(emulate, capability):
    emulate(capability)
    runtime = probe.probe(0).runtime
    with runtime.active():
        for candidate in trials.candidates(runtime.limits, plans.TOY)[:3]:
            result = trials.Workload(runtime, candidate.columns, plans.TOY).attempt(candidate)
            assert result.outcome == check.PASSED and result.tflops > 0


def test_a_fault_that_shows_only_at_full_size(plant):
    plant("labels[number] = leader.center;", "labels[number] = row < 300 ? leader.center : 0;")
    runtime, sizes = probe.probe(0).runtime, plans.TOY._replace(rows_per_processor=500)
    with runtime.active():
        candidate = trials.Candidate(64, plan.tensor_plan(64, HOPPER))
        result = trials.Workload(runtime, 64, sizes).attempt(candidate)
    assert result.outcome == "a label is wrong at full size"


def without_a_gpu(parent, *arguments):
    emulator.insert(emulator.Card(gpus=0))
    trials.serve(parent, *arguments)


def test_with_no_gpu_it_says_why_in_one_line(emulate, run, monkeypatch, own_cache):
    monkeypatch.setattr(tuning, "Tuning", partial(tuning.Tuning, serve=without_a_gpu))
    status, output, errors = run("tune")
    assert (status, output, errors.count("\n")) == (1, "", 1) and "cannot reach a GPU" in errors
    assert "'cuda:N'" in run("tune", "--device", "cpu")[2] and not own_cache.exists()


def timings(columns, rates):
    """For the plans with 256 rows and 4 stages, by their other fields."""
    return tuple(
        tuned.Timing(columns, TensorPlan(0, 4, own[0], 4, *own[1:]), rates[own]) for own in rates
    )


def test_the_choice_among_timings():
    def choice(d, k=4096):
        half, int8, saving = tuned.choose_filters(
            measured, plan.tensor_plan(d, HOPPER), d, k, HOPPER
        )
        return half[2:], int8 and int8[2:], round(saving, 2)

    measured = timings(128, {(64, 1, 1, 0): 500, (32, 1, 0, 0): 400, (64, 1, 1, 1): 480})
    measured += timings(768, {(64, 0, 1, 0): 600, (64, 1, 1, 1): 1200, (64, 0, 0, 1): 800})
    assert choice(128) == ((64, 4, 1, 1, 0), None, 0)  # int8 saves too little
    assert choice(96) == ((32, 4, 1, 0, 0), None, 0)  # the fastest does not divide the width
    assert choice(500) == ((64, 4, 0, 1, 0), (64, 4, 1, 1, 1), 0.5)
    assert choice(500, k=100)[1] is None
    assert choice(3000) == ((64, 4, 0, 1, 0), (64, 4, 0, 0, 1), 0.25)  # the fastest does not fit
    measured = tuned.parse([[1, 2]])
    assert choice(128) == (plan.tensor_plan(128, HOPPER)[2:], None, 0)


def test_same_seed_same_bytes_with_or_without_tuning(emulate, stage, monkeypatch):
    monkeypatch.setattr(tuned, "LEAST_INT8_CLUSTERS", 0)
    X, fits = blobs(500, 64, groups=20), []
    for _ in range(2):
        card = emulate()
        model = KMeans(20, effort=0.3, random_state=0).fit(X)
        fits.append((model.cluster_centers_.tobytes(), model.labels_.tobytes(), model.inertia_))
        measured = timings(64, {(64, 0, 1, 0): 1, (64, 0, 1, 1): 2})
        records.write(probe.probe(0).runtime.identity, "tuning", measured)
    assert fits[0] == fits[1] and card.counts["pack_int8"]
