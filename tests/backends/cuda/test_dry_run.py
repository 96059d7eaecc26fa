"""The dry run counts what an emulated card does."""

import json
from functools import partial

import numpy as np
import pytest

from bench.dry_run import card, cases, measure
from bench.dry_run.__main__ import main
from gpukm.backends.cuda import runtime
from tests.helpers import tune

SMALL = {
    "lloyd": partial(cases.lloyd, 3000, 3, 40),
    "predict": partial(cases.predict, 100, 40, 30),
}


@pytest.mark.parametrize("name", SMALL)
def test_its_counts_are_those_of_an_emulated_card(emulate, monkeypatch, name):
    tune(monkeypatch, cheap_work=0, affordable_work=0)
    emulated, cupy = emulate(), __import__("cupy")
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


def test_the_command_prints_one_object(capsys):
    main(["--rows", "100000", "--columns", "64", "--clusters", "256"])
    found = json.loads(capsys.readouterr().out)
    assert found["host_seconds"] > 0 and found["bytes_to_host"] >= 4 * (100000 + 64 * 256)
    assert sum(kernel["times"] for kernel in found["kernels"]) == found["launches"]
