"""The dry run counts what an emulated card does."""

import json
from collections import Counter
from functools import partial

import numpy as np
import pytest

from bench.dry_run import card, cases, first_fit, measure
from bench.dry_run.__main__ import main
from gpukm.backends.cuda import plan, runtime, sources
from tests.helpers import tune

SMALL = {
    "lloyd": partial(cases.lloyd, 3000, 3, 40),
    "batched": partial(cases.batched, 3, 40, 2, 3),
    "default fit": partial(cases.default_fit, 400, 12, 4),
    "predict": partial(cases.predict, 100, 40, 30),
}


@pytest.mark.parametrize("name", SMALL)
def test_its_counts_are_those_of_an_emulated_card(emulate, monkeypatch, name):
    if name == "default fit":  # with a course that the data cannot change
        tune(monkeypatch, cheap_work=0, affordable_work=0, light_row=0, extra_passes=0)
        tune(monkeypatch, fewest_batches=4, most_batches=4, worth_a_round=-1, chance_gain=1e9)
    emulated, cupy = emulate(), __import__("cupy")
    monkeypatch.setattr(plan, "FEW_ROWS", 1000)
    monkeypatch.setitem(card.H100, runtime.PROCESSORS, emulated.processors)
    dry = measure(SMALL[name], 1)

    def rows(cupy, *shape):
        return cupy.asarray(np.random.default_rng(1).standard_normal(shape).astype(np.float16))

    monkeypatch.setattr(cases, "_rows", rows)
    call = SMALL[name](cupy)
    call()
    emulated.counts.clear()
    call()
    theirs = "launches", "waits", "downloaded", "uploaded"
    ours = "launches", "waits", "bytes_to_host", "bytes_to_device"
    assert [dry[key] for key in ours] == [emulated.counts[key] for key in theirs]


def test_a_large_default_fit_keeps_its_data_on_the_card():
    n, d, k = 10**6, 96, 4096
    found, launches = measure(partial(cases.default_fit, n, d, k), 1), Counter()
    for kernel in found["kernels"]:
        launches[kernel["kernel"]] += kernel["times"]
    assert found["waits"] <= 30 and found["bytes_to_host"] <= 1.25 * 4 * (n + k * d)
    each_step = {name for name, times in launches.items() if times >= launches["choose_groups"]}
    assert len(each_step) == 5


@pytest.mark.parametrize("shape", [(10**6, 96, 4096), (10**5, 768, 1000)])
def test_a_large_fit_starts_to_compile_all_that_it_needs_before_it_seeds(monkeypatch, shape):
    prepared, launched, prepare, bind = set(), set(), runtime.Runtime.prepare, runtime.Runtime.bind

    def noting(files, method):
        def noted(self, kernel, defines, /, *others, **arguments):
            file = sources.kernels()[kernel][0]
            files.add((file, sources.heading(file, defines)))
            return method(self, kernel, defines, *others, **arguments)

        return noted

    monkeypatch.setattr(runtime.Runtime, "prepare", noting(prepared, prepare))
    monkeypatch.setattr(runtime.Runtime, "bind", noting(launched, bind))
    measure(partial(cases.default_fit, *shape), 1)
    assert launched <= prepared and len(prepared - launched) <= 2


@pytest.mark.slow
def test_a_first_fit_really_compiles():
    pytest.importorskip("cupy_backends")
    found = first_fit.measure(partial(cases.lloyd, 3000, 40, 40))
    assert found.files > 5 and found.compiling_seconds > 0


def test_the_command_prints_one_object(capsys):
    main(["--rows", "100000", "--columns", "64", "--clusters", "256"])
    found = json.loads(capsys.readouterr().out)
    assert found["host_seconds"] > 0 and found["bytes_to_host"] >= 4 * (100000 + 64 * 256)
    assert sum(kernel["times"] for kernel in found["kernels"]) == found["launches"]
