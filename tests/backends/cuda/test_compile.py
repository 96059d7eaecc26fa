"""Every kernel compiles with NVRTC for every supported card, with no spills."""

import itertools

import pytest

from gpukm.backends.cuda import check, plan, sources
from gpukm.datasets.checks import ELEMENTS
from tests.emulator import CARDS
from tests.nvrtc import compile_file

FILES = sorted({file for file, _ in sources.kernels().values()})
HOPPER = plan.Limits(90, 1, CARDS[90])
TUNABLE = [own for own in plan.candidate_plans(128, HOPPER) if own.wgmma or own.int8]
NARROW = {"ROW": "float32", "UNIT": 0, "REAL": "float"}
WIDE = {"ROW": "float64", "UNIT": 1, "REAL": "double"}
SPARSE = {"ROW": "sparse", "UNIT": 1, "REAL": "double"}
MANHATTAN_FILES = ("assign_and_sum.cu", "nearest_tiled.cu", "recheck.cu", "silhouette.cu")
# The values of each file's own parameters, besides those that describe the rows.
PARAMETERS = {
    "assign_and_sum.cu": [{"COLUMNS": 3}, {"COLUMNS": 32}],
    "accept_seeds.cu": [{"OUT": "float32"}, {"OUT": "float64"}],
    "neighbors.cu": [{"OUT": "float32"}, {"OUT": "float64"}],
    "distance_table.cu": [{"OUT": "float32", "REPORTED": 0}, {"OUT": "float64", "REPORTED": 1}],
    "diffuse_errors.cu": [{"ENTRY": "uint8"}, {"ENTRY": "uint16"}],
    "paint_pixels.cu": [{"ENTRY": "uint8"}, {"ENTRY": "uint16"}],
    "prefix_sum.cu": [{"VALUE": "double"}, {"VALUE": "index_t"}],
    "sum_small_rows.cu": [{"COLUMNS": 3}, {"COLUMNS": 32}],
    "solve_problems.cu": [{"COLUMNS": 3, "OUT": "float32"}, {"COLUMNS": 32, "OUT": "float64"}],
    "choose_seeds.cu": [{"OUT": "float32"}, {"OUT": "float64"}],
    "sum_spans.cu": [{"CHANGES": 0}, {"CHANGES": 1}],
}


def variants(file, capability, is_thorough=True):
    code = sources.whole_source(file)
    file = file.rpartition("/")[2]
    if "GPUKM_TENSOR_TILE_CUH" in code:
        limits = plan.Limits(capability, 1, CARDS[capability])
        plans = sorted(check.default_plans(limits).values())
        if file == "tile_pairs_tensor.cu":
            return [plans[-1].defines | WIDE]  # the most registers
        return [tiles.defines for tiles in (plans if is_thorough else plans[-1:])]
    if file == "sparse_rows.cu":
        return [SPARSE | {"UNIT": 0, "OUT": "float32"}, SPARSE | {"OUT": "float64"}]
    rows = [NARROW, WIDE] if "GPUKM_ROWS_CUH" in code else [{}]
    has_vectors = "GPUKM_VECTORS_CUH" in code and "GPUKM_SMALL_ROWS_CUH" not in code
    rows += [NARROW | {"ROW": "float16", "VECTOR": 8}] * has_vectors
    rows += [NARROW | {"ROW": "float16", "VECTOR": 8, "UNIT": 1}] * (file == "column_moments.cu")
    rows += [NARROW | {"MANHATTAN": 1}] * (capability == 90 and file in MANHATTAN_FILES)
    rows += [SPARSE] * (file in ("take_rows.cu", "cut_sets.cu", "neighbors.cu"))
    return [row | own for row, own in itertools.product(rows, PARAMETERS.get(file, [{}]))]


def assert_compiles(file, defines, capability):
    _, usage = compile_file(file, defines, capability)
    assert usage.keys() == {name for name, (home, _) in sources.kernels().items() if home == file}
    for name, used in usage.items():
        assert used.registers > 0
        assert (used.spilled_bytes, used.stack_bytes) == (0, 0), (name, defines)


def test_the_sources_are_ascii():
    """CuPy writes them out in the locale's encoding."""
    assert [file for file in FILES if not sources.whole_source(file).isascii()] == []


def test_every_kernel_for_hopper():
    for file in FILES:
        assert_compiles(file, variants(file, 90, is_thorough=False)[0], 90)


@pytest.mark.slow
@pytest.mark.parametrize("tiles", TUNABLE, ids=lambda tiles: tiles.name)
def test_wgmma_and_int8_candidates(tiles):
    assert_compiles("assign/nearest_tensor.cu", tiles.defines, 90)


@pytest.mark.slow
@pytest.mark.parametrize("capability", CARDS)
def test_every_kernel_on_every_card(capability):
    for file in FILES:
        for defines in variants(file, capability):
            assert_compiles(file, defines, capability)


@pytest.mark.slow
@pytest.mark.parametrize("element", sorted(ELEMENTS - {"float32", "float64"}))
def test_every_element_type(element):
    for file in FILES:
        defines = variants(file, 90)[0]
        if defines.get("ROW") == "float32":
            assert_compiles(file, defines | {"ROW": element}, 90)
