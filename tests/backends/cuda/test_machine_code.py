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


def loops(cubin, folder):
    """The instructions in each loop, shortest loop first."""
    (folder / "kernel.cubin").write_bytes(cubin)
    (tool,) = (file for file in metadata.files("nvidia-cuda-nvdisasm") if file.name == "nvdisasm")
    text = subprocess.check_output([tool.locate(), "-c", folder / "kernel.cubin"], text=True)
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
    all_loops = loops(compile_file("assign/nearest_tensor.cu", defines, 90)[0], tmp_path)
    step, tile = (loop for loop in all_loops if product in loop)
    assert (step[product], step["LDSM.16.M88.4"]) == (128, 32)
    assert {name for name in tile if name.startswith(("LDG", "LDL", "STL"))} <= {
        "LDGSTS.E.BYPASS.128",
        "LDGDEPBAR",
    }
    assert step.total() - step["FADD.FTZ"] < 3.2 * step[product]  # the adds run once a tile
    assert tile.total() - step.total() < epilogue * SCORES
