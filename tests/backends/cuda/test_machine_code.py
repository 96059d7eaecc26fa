"""What the hot kernels compile to for an H100."""

import re
import subprocess
from collections import Counter
from importlib import metadata

import pytest

from gpukm.backends.cuda import plan
from tests.emulator import CARDS
from tests.nvrtc import compile_file

SCORES = 128  # a thread's, in one tile


def disassembly(file, defines, folder, capability=90):
    cubin, usage = compile_file(file if "/" in file else f"assign/{file}", defines, capability)
    assert all(own.spilled_bytes == 0 for own in usage.values())
    (folder / "kernel.cubin").write_bytes(cubin)
    (tool,) = (file for file in metadata.files("nvidia-cuda-nvdisasm") if file.name == "nvdisasm")
    return subprocess.check_output([tool.locate(), "-c", folder / "kernel.cubin"], text=True)


def loops(text):
    """The instructions in each loop, shortest loop first."""
    names, starts, found = [], {}, []
    for line in text.splitlines():
        if label := re.match(r"(\.L_x_\d+):", line):
            starts[label[1]] = len(names)
        elif instruction := re.search(
            r"\*/\s+(?:@!?U?P\d+\s+)?([A-Z][\w.]*).*?(\.L_x_\d+|;)", line
        ):
            names.append(instruction[1])
            if instruction[1].startswith("BRA") and instruction[2] in starts:
                found.append(Counter(names[starts[instruction[2]] :]))
    return sorted(found, key=Counter.total)


@pytest.mark.parametrize(
    ("d", "int8", "product", "epilogue"),
    [
        (128, 0, "HMMA.16816.F32", 5),
        (1024, 0, "HMMA.16816.F32", 5),
        (512, 1, "IMMA.16832.S8.S8", 10),
    ],
)
def test_the_tensor_filter(tmp_path, d, int8, product, epilogue):
    defines = plan.tensor_plan(d, plan.Limits(90, 132, CARDS[90])).defines | {"INT8": int8}
    all_loops = loops(disassembly("nearest_tensor.cu", defines, tmp_path))
    step, tile = (loop for loop in all_loops if product in loop)
    assert (step[product], step["LDSM.16.M88.4"]) == (128, 32)
    assert {name for name in tile if name.startswith(("LDG", "LDL", "STL"))} <= {
        "LDGSTS.E.BYPASS.128",
        "LDGDEPBAR",
    }
    assert step.total() - step["FADD.FTZ"] < 3.2 * step[product]  # the adds run once a tile
    assert tile.total() - step.total() < epilogue * SCORES


@pytest.mark.parametrize(
    ("int8", "product"), [(0, "HGMMA.64x128x16.F32"), (1, "IGMMA.64x128x32.S8.S8")]
)
def test_wgmma_overlaps_the_argmin(tmp_path, int8, product):
    """Compiling also fails if ptxas remarks that it serialized the products."""
    defines = plan.TensorPlan(0, 4, 64, 4, False, True, int8).defines
    text = disassembly("nearest_tensor.cu", defines, tmp_path)
    step, tile = (loop for loop in loops(text) if product in loop)
    assert (step[product], tile[product]) == (8, 16) and "LDSM" not in text
    # From each wait that leaves a group in flight to the next wait.
    stretches = [own for own in text.split("WARPGROUP.DEPBAR.LE gsb0, ") if own.startswith("0x1")]
    assert sum(own.count("MNMX") >= SCORES // 2 for own in stretches) == 2


def test_turing_has_all_of_a_steps_loads_in_flight_at_once(tmp_path):
    defines = plan.tensor_plan(768, plan.Limits(75, 40, CARDS[75])).defines
    text = disassembly("nearest_tensor.cu", defines, tmp_path, 75)
    order = "".join(own[0] for own in re.findall(r"LDG.E.128|STS.128|HMMA.1688.F32", text))
    assert re.search("L{6,7}S{6,7}(LS)*H{128}", order)


@pytest.mark.parametrize("file", ["pack.cu", "pack_int8.cu"])
def test_packing_reads_16_bytes_at_a_time(tmp_path, file):
    text = disassembly(file, {"ROW": "float16", "UNIT": 0}, tmp_path)
    assert "LDG.E.128" in text and ("STG.E.128" if file == "pack.cu" else "STG.E.64") in text


STREAMING = [
    "reduce/column_moments.cu",
    "reduce/residuals.cu",
    "reduce/sum_spans.cu",
    "seed/measure_closer.cu",
    "train/absorb_rows.cu",
    "train/unit_affine.cu",
]


@pytest.mark.parametrize("file", STREAMING)
def test_rows_stream_in_16_byte_loads(tmp_path, file):
    defines = {"ROW": "float16", "UNIT": 0, "REAL": "float", "VECTOR": 8}
    reading = [
        loop
        for loop in loops(disassembly(file, defines, tmp_path))
        if any(name.startswith("LDG.E.128") for name in loop)
    ]
    assert reading and not any(name.startswith("LDG.E.U16") for name in reading[0])
    if "moments" in file:  # consumer cards are slow in float64
        assert not any(re.match("D(ADD|MUL|FMA|SETP)|F2F.F64", name) for name in reading[0])
