"""Hopper's filter on its compiled PTX, and proof that the emulator notices misuse of wgmma."""

import pytest

from gpukm.backends.cuda import check, plan
from gpukm.backends.cuda.probe import probe
from tests.backends.cuda.filtering import check_the_filter
from tests.emulator import CARDS, KernelFault

HOPPER = plan.Limits(90, 1, CARDS[90])
QUICK = {(0, 4, 64, 4, False, True, False), (0, 2, 32, 3, True, True, True)}
PLANS = [
    pytest.param(own, id=own.name, marks=[] if own._replace(width=0) in QUICK else pytest.mark.slow)
    for own in plan.candidate_plans(190, HOPPER)
    if own.wgmma
]


@pytest.mark.parametrize("tiles", PLANS)
def test_every_plan_keeps_its_bounds(cuda, tiles):
    runtime = probe(0).runtime
    if runtime.limits.capability != 90:
        pytest.skip("needs Hopper")
    with runtime.active():
        check.check_plan(runtime, tiles, 190)


@pytest.mark.parametrize(("d", "k"), [(64, 100), (64, 520), (700, 130)])
def test_one_step_one_tile_and_many(cuda, use_plan, d, k):
    use_plan(wgmma=True, rows_resident=False, depth=64)
    check_the_filter(d, k, most_ambiguous=0.15)


LAST_WAIT = "wait_for_products<1>();\n        finish(0"


@pytest.mark.parametrize(
    ("original", "fault", "message"),
    [
        ("        fence_proxy();\n", "", "no fence.proxy.async"),
        ("    fence_products();\n", "", "no wgmma.fence"),
        ("SHARED_ALIGNMENT 1024", "SHARED_ALIGNMENT 128", "misaligned"),
        ("wait_for_products<1>();\n            multiply(1", "multiply(1", "race"),
        ("wait_for_copies<STAGES - 3>", "wait_for_copies<STAGES - 2>", "fence|race|not equal"),
        (LAST_WAIT, "finish(0", "before its wait"),
        ("LINE_BYTES == 128 ? 1 : 2", "2", "misaligned"),
        ("REPEAT << 32", "2 * REPEAT << 32", "fence|race|not equal|outside"),
    ],
    ids=["proxy", "fence", "alignment", "refill", "copies", "early read", "swizzle", "stride"],
)
def test_a_planted_fault_is_noticed(plant, use_plan, original, fault, message):
    plant(original, fault)
    use_plan(wgmma=True, rows_resident=False, depth=64)
    with pytest.raises((AssertionError, KernelFault), match=message):
        check_the_filter(384, most_ambiguous=1)
