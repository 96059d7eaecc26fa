"""Proof that the emulator notices planted faults, and rounds as tensor cores do."""

import math
import sys
from fractions import Fraction

import numpy as np
import pytest
from numpy.testing import assert_array_equal

from gpukm.backends.cuda import sources
from tests.backends.cuda.filtering import check_the_filter
from tests.emulator import KernelFault


def launch(body, *arrays, blocks=1, threads=32):
    """Runs `body`, which has `in`, `out`, a shared `tile`, and its thread `t`."""
    cupy = sys.modules["cupy"]
    code = f"""{sources.whole_source("common.cuh")}
        extern "C" __global__ void __launch_bounds__(64) planted(const float* in, float* out) {{
            __shared__ float tile[64];
            const int t = threadIdx.x;
            {body}
        }}"""
    arrays = [cupy.asarray(own) for own in arrays or np.arange(1, 257, dtype="f4").reshape(2, -1)]
    cupy.RawKernel(code, "planted", options=("-std=c++17",))((blocks,), (threads,), tuple(arrays))
    return arrays[1].get()


@pytest.mark.parametrize(
    ("body", "message"),
    [
        ("out[global_thread()] = in[t + 65];", "outside every argument"),
        ("out[global_thread() + 1] = 0;", "outside every argument"),
        ("const_cast<float*>(in)[global_thread()] = 0;", "const argument"),
        (
            "out[global_thread()] = ((const double*)(in + 1))[t / 2];",
            "misaligned",
        ),
        ("tile[t + 1] = t; __syncthreads(); out[global_thread()] = tile[t];", "outside shared"),
        ("if (t == 0) out[0] = blockIdx.x;", "race between blocks"),
        ("out[global_thread()] = out[global_thread() ^ 64] + 1;", "race between blocks"),
        ("tile[t] = t; __syncwarp(); out[global_thread()] = tile[t ^ 32];", "race between warps"),
        ("tile[t] = t; out[global_thread()] = tile[t ^ 1];", "race between lanes"),
        ("if (t < 32) __syncthreads();", "some threads exited"),
        ("if (t % 2) out[global_thread()] = lane_sum(in[t]);", "did not all reach"),
    ],
)
def test_a_misuse_of_memory_or_barriers_is_named(emulate, body, message):
    emulate()
    with pytest.raises(KernelFault, match=message):
        launch(body, blocks=2, threads=64)


def test_sound_use_passes_and_fresh_memory_is_poisoned(emulate):
    emulate()
    body = "if (t) tile[t] = in[t]; __syncthreads(); out[global_thread()] = tile[t ^ 33];"
    expected = np.where(np.arange(64) == 33, np.nan, 1 + (np.arange(64) ^ 33))
    assert_array_equal(launch(body, blocks=2, threads=64), np.tile(expected, 2))
    assert np.isnan(sys.modules["cupy"].empty(3).get()).all()


def test_float_atomics_are_refused(emulate):
    emulate()
    with pytest.raises(NotImplementedError, match="f32 is not emulated"):
        launch("atomicAdd(out, in[t]);")


def test_halves_and_flushing_match_numpy(emulate):
    emulate()
    values = np.float32(
        [1e-40, 2**-25, 1.5 * 2**-24, 6.1e-5, 1 + 2**-11, 1 + 3 * 2**-11, 65519, 65520]
    )
    values = np.concatenate([values, -values, np.random.default_rng(0).normal(size=16)], dtype="f4")
    body = "out[t] = half_to_float(float_to_half(in[t])); out[t + 32] = in[t] * in[32];"
    found = launch(body, np.append(values, np.float32(1)), np.zeros(64, "f4"))
    with np.errstate(over="ignore"):
        assert_array_equal(found[:32], values.astype(np.float16))
    assert_array_equal(found[32:], np.where(abs(values) < 1e-38, 0, values))


def fused_dot_add(a, b, c, kept_bits):
    """MMA-Sim's rule, in exact fractions."""

    def exponent(value, lowest):
        return max(math.frexp(value)[1] - 1, lowest) if value else -126

    def truncated(value, unit):
        return math.trunc(Fraction(value) / Fraction(2) ** unit) * Fraction(2) ** unit

    pairs = list(zip(a.tolist(), b.tolist(), strict=True))
    top = max(exponent(c, -126), *(exponent(x, -14) + exponent(y, -14) for x, y in pairs))
    total = sum(truncated(term, top - kept_bits) for term in (c, *(x * y for x, y in pairs)))
    return float(truncated(total, exponent(total, -126) - 23))


@pytest.mark.parametrize(
    ("capability", "group", "kept_bits"), [(75, 8, 24), (89, 8, 24), (90, 16, 25)]
)
def test_products_round_as_on_each_card(emulate, capability, group, kept_bits):
    emulate(capability)
    rng = np.random.default_rng(0)
    a, b = np.split(
        np.float16(rng.normal(size=(24, 16)) * 2.0 ** rng.integers(-16, 6, (24, 16))), [16]
    )
    c = np.float32(rng.normal(size=(16, 8)) * 10.0 ** rng.integers(-3, 4, (16, 8)))
    # Fragments as the PTX manual draws them, which the emulator does not use.
    body = """
        const unsigned* words = reinterpret_cast<const unsigned*>(in) + t / 4 * 8 + t % 4;
        float* own = out + t / 4 * 8 + t % 4 * 2;
        float sums[4] = {own[0], own[1], own[64], own[65]};
        mma(sums, {words[0], words[64], words[4], words[68]}, words[128], words[132]);
        own[0] = sums[0], own[1] = sums[1], own[64] = sums[2], own[65] = sums[3];"""
    found = launch(body, np.concatenate([a, b]).view("f4"), c)
    for (row, column), expected in np.ndenumerate(np.float64(c)):
        for part in np.arange(16).reshape(-1, group):
            expected = fused_dot_add(a[row, part], b[column, part], float(expected), kept_bits)
        assert found[row, column] == expected
    assert (found != np.float32(np.float64(a) @ np.float64(b).T + c)).any()


@pytest.mark.parametrize(
    ("original", "fault"),
    [
        ("__syncthreads();  // this stage has landed", "//"),
        ("__syncthreads();  // every warp has finished", "//"),
        ("wait_for_copies<STAGES - 2>", "wait_for_copies<STAGES - 1>"),
        ("lane % 16, chunk + lane / 16", "lane % 8 + lane / 16 * 8, chunk + lane / 8 % 2"),
        ("chunk ^ (line / (8 / CHUNKS) % CHUNKS)", "chunk"),
    ],
    ids=["barrier", "last barrier", "wait", "fragment", "swizzle"],
)
def test_a_fault_planted_in_the_filter_is_noticed(plant, original, fault):
    plant(original, fault)
    with pytest.raises((AssertionError, KernelFault)):
        check_the_filter()
