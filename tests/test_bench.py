"""The parts of the benchmark that run on a card, as far as the emulator can show them."""

import json
import sys

import pytest

from bench import card


def test_the_card_command_outlives_a_step_that_dies(emulate, monkeypatch, tmp_path):
    def steps(folder, seconds):
        if seconds:
            (folder / "peer").mkdir()
        lines = json.dumps({"lines": [{"work": "w", "against": "peer", "ours": 1, "theirs": 2}]})
        write = f"import os; open({str(folder / 'peer/a.json')!r}, 'w').write({lines!r})"
        return {
            "peer": [sys.executable, "-c", f"{write}; os.kill(os.getpid(), 9)"],
            "absent": ["no-such-program"],
            "last": [sys.executable, "-c", ""],
        }

    emulate()
    monkeypatch.setattr(card, "steps", steps)
    assert card.main(["--output", str(tmp_path)])
    page = (tmp_path / "card.md").read_text(encoding="utf-8")
    assert all(
        text in page for text in ("sm_90", "status -9", "not installed", "last: passed", "2.0x")
    )


def test_the_card_command_needs_a_card(install_cupy, tmp_path):
    install_cupy(None)
    with pytest.raises(RuntimeError, match="CuPy"):
        card.main(["--output", str(tmp_path)])
