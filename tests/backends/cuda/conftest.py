"""Fixtures for steering the tensor filter, and for planting faults in kernels."""

import pytest

from gpukm.backends.cuda import plan, tuned


@pytest.fixture
def use_plan(monkeypatch):
    """Labels with the last candidate plan that has these fields, as if tuning had picked it."""

    def use(saving=float("inf"), **fields):
        def choose(timings, default, d, k, limits):
            candidates = plan.candidate_plans(d, limits)
            wanted = {"wgmma": False, "int8": False} | fields
            own = [own for own in candidates if own._replace(**wanted) == own]
            if not own and limits.capability != 90:
                pytest.skip(f"this card cannot run {fields}")
            return (
                tuned.Filters(default, own[-1], saving) if own[-1].int8 else tuned.Filters(own[-1])
            )

        monkeypatch.setattr(tuned, "choose_filters", choose)

    return use


@pytest.fixture
def plant(emulate):
    """Inserts a card whose kernels have one piece of text replaced."""
    planted = []

    def insert(original, fault, **options):
        def edit(code):
            planted.append(original in code)
            return code.replace(original, fault)

        return emulate(edit=edit, **options)

    yield insert
    assert any(planted), "no kernel has the text that the fault replaces"


@pytest.fixture
def own_cache(monkeypatch, tmp_path):
    monkeypatch.setenv("GPUKM_CACHE_DIR", str(tmp_path / "cache"))
    return tmp_path / "cache"
