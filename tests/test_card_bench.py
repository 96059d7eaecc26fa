"""`python -m bench.card`, as far as the emulator and stand-in peers can show it."""

import json
import os
import time
from pathlib import Path

import numpy as np
import pytest

from bench import card, gpu, gpu_peers
from bench.gpu_card import DTYPES, Card, Shape, check_labels
from bench.gpu_step import MARK

ROOT = Path(__file__).parents[1]
# Gives a process an emulated card. It ends before CuPy frees its memory, since by then the card,
# which is a Python object, would be gone.
EMULATED_START = """
from tests import emulator
emulator.insert(emulator.Card())
"""


def results(folder):
    return json.loads((folder / "card.json").read_text(encoding="utf-8"))


def test_lines_outlive_steps_that_die_or_hang(emulate, monkeypatch, tmp_path):
    def script(work, ending):
        line = MARK + json.dumps({"work": work, "against": "peer", "ours": 1, "theirs": 2})
        return ["sh", "-c", f"echo '{line}'; {ending}"]

    commands = {
        "default": script("dies", "kill -9 $$"),
        "memcheck": ["no-such-program"],
        "image": script("hangs", "sleep 600 & sleep 600"),
        # It passes only if its line is saved while it is still running.
        "lloyd": script("waits", f"until grep -q waits {tmp_path}/card.md; do sleep 0.01; done"),
    }
    emulate()
    monkeypatch.setattr(card, "command", lambda step, *_: commands[step])
    monkeypatch.setattr(card, "SHARES", card.SHARES | {"image": 1})  # about a second
    assert card.main([*commands, "--seconds", "100", "--output", str(tmp_path)]) == 1
    assert [own["outcome"] for own in results(tmp_path)["steps"].values()] == [
        "exit status -9",
        "skipped: no-such-program is not installed",
        "ran out of time",
        "passed",
    ]
    assert [line["work"] for line in results(tmp_path)["lines"]] == ["dies", "hangs", "waits"]
    assert (tmp_path / "card.md").read_text(encoding="utf-8").count("2.0x") == 3


def test_steps_that_all_use_their_limits_fit_in_eight_minutes(emulate, monkeypatch, tmp_path):
    limits = []
    emulate()
    monkeypatch.setattr(time, "monotonic", lambda: sum(limits))
    monkeypatch.setattr(card, "attempt", lambda _, seconds, *rest: limits.append(seconds) or "late")
    card.main(["--output", str(tmp_path)])
    assert len(limits) == len(card.SHARES)
    assert min(limits) > 10
    assert sum(limits) < 480


def test_the_command_needs_a_card(install_cupy, tmp_path):
    install_cupy(None)
    with pytest.raises(RuntimeError, match="CuPy"):
        card.main(["--output", str(tmp_path)])


def test_made_rows_are_alike_in_both_types_and_copy_only_where_asked(cuda):
    half, full = (Card(1, True).rows(Shape(60, 64), dtype, 20).get() for dtype in DTYPES)
    np.testing.assert_array_equal(half, full.astype(np.float16))
    unit = full / np.linalg.norm(full, axis=1, keepdims=True)
    matches = np.tril(unit @ unit.T, -1) > 0.95
    assert np.flatnonzero(matches.any(axis=1)).tolist() == [19, 39, 59]


def test_a_wrong_label_stops_a_step():
    with pytest.raises(AssertionError):
        check_labels(np.float32([[0], [1], [8]]), np.float32([[0], [10]]), np.array([0, 1, 1]))


@pytest.mark.parametrize(("target", "verdict"), [(3, "met"), (4, "MISSED")])
def test_the_ratio_is_against_the_fastest_peer_that_ran(emulate, monkeypatch, target, verdict):
    emulate()
    monkeypatch.setattr(gpu_peers, "missing", {"absent": "no such module"}.get)
    monkeypatch.setattr(gpu_peers, "as_tensor", lambda X: X)
    monkeypatch.setattr(gpu_peers, "release_memory", lambda: None)
    theirs = {
        "slow": lambda *_: (9, ""),
        "fast": lambda *_: (3, ""),
        "absent": None,
        "broken": lambda *_: 1 / 0,
        "slower": lambda *_: (20, ""),
    }
    shapes = [Shape(1, 1, 1, target)]
    *_, last = gpu.contest(Card(1, True), "fit", shapes, lambda *_: (1, "", None), theirs)
    assert (last.against, last.theirs) == ("fast", 3)
    for text in (f"{target}x {verdict}", "absent skipped: no such module", "broken failed"):
        assert text in last.note


@pytest.mark.slow
def test_every_target_is_measured_at_toy_sizes(emulate, monkeypatch, tmp_path):
    emulate()
    (tmp_path / "sitecustomize.py").write_text(EMULATED_START, encoding="utf-8")
    monkeypatch.setenv("PYTHONPATH", os.pathsep.join([str(tmp_path), str(ROOT)]))
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", "")  # the peers must not find a real one
    steps = ["default", "lloyd", "batched", "bandwidth", "streamed", "image", "duplicates"]
    status = card.main([*steps, "--toy", "--seconds", "3000", "--output", str(tmp_path)])
    assert status == 0, [log.read_text(encoding="utf-8") for log in tmp_path.glob("*/*.log")]
    lines = results(tmp_path)["lines"]
    fits = ["default fit", "25 Lloyd iterations", "batched, up to 25 iterations"]
    copies = ["sums", "residuals", "moments", "subset", "a streamed iteration"]
    kinds = [*fits, *copies, "quantize", "near-duplicates at 0.95"]
    found = {(line["work"].split(":")[0], line["work"].split()[-1]): line for line in lines}
    assert found.keys() >= {(kind, dtype) for kind in kinds for dtype in DTYPES}
    assert all(line["ours"] > 0 for line in lines)
    assert all("skipped: " in found[kind, "float16"]["note"] for kind in fits)
    assert all("target 0.8x" in found[kind, "float16"]["note"] for kind in copies)
