"""Choosing a device, and what happens when it does not work."""

import functools
import warnings

import pytest

from gpukm import DeviceError, DeviceMemoryError, KMeans
from gpukm.backends import select
from gpukm.backends.cuda import probe
from tests.data import blobs
from tests.emulator import EmulatedCuPy

X = blobs(40, 3)


def raising(message, *arguments, **options):
    raise RuntimeError(message)


def without_driver():
    cupy = EmulatedCuPy()
    cupy.cuda.runtime.getDeviceCount = functools.partial(raising, "cudaErrorInsufficientDriver")
    return cupy


def without_nvrtc():
    cupy = EmulatedCuPy()
    cupy.RawKernel = functools.partial(raising, "failed to load libnvrtc.so.13")
    return cupy


def miscompiling():
    return EmulatedCuPy(edit=lambda code: code.replace("total += mass", "total -= mass"))


@pytest.mark.parametrize(
    ("make_cupy", "driver", "message"),
    [
        (lambda: None, None, "CuPy is not installed.*No NVIDIA driver"),
        (lambda: None, probe.Driver(1, 12), r"CuPy is not installed.*cupy-cuda12x\[ctk\]"),
        (without_driver, None, "InsufficientDriver.*No NVIDIA driver"),
        (without_driver, probe.Driver(1, 11), "only CUDA 11"),
        (without_nvrtc, probe.Driver(1, 13), r"libnvrtc.*cupy-cuda13x\[ctk\]"),
        (miscompiling, probe.Driver(1, 13), "wrong answer"),
    ],
)
def test_a_broken_install(install_cupy, monkeypatch, make_cupy, driver, message):
    install_cupy(make_cupy())
    monkeypatch.setattr(probe, "driver", lambda: driver)
    select._warn_once_if_gpu_is_present.cache_clear()
    with pytest.raises(DeviceError, match=message):
        KMeans(2, device="cuda").fit(X)
    with warnings.catch_warnings(record=True, action="always") as caught:
        assert [KMeans(2).fit(X).device_ for _ in range(2)] == ["cpu", "cpu"]
    assert len(caught) == (driver is not None)


def test_the_environment_says_what_auto_means(emulate, monkeypatch):
    emulate()
    assert KMeans(2).fit(X).device_ == "cuda:0"
    monkeypatch.setenv("GPUKM_DEVICE", "cpu")
    assert KMeans(2).fit(X).device_ == "cpu"
    assert KMeans(2, device="cuda:0").fit(X).device_ == "cuda:0"
    monkeypatch.setenv("GPUKM_DEVICE", "cuda:3")
    with pytest.raises(DeviceError, match=r"GPUKM_DEVICE.*no cuda:3"):
        KMeans(2).fit(X)


def test_running_out_of_device_memory_names_the_sizes(emulate):
    emulate(capacity=10**6)
    with pytest.raises(DeviceMemoryError, match=r"1\.0 MB free.*10,000 x 36 float32.*1\.4 MB"):
        KMeans(2, memory_limit="1GB").fit(blobs(10_000, 36))
    assert KMeans(2).fit(X).device_ == "cuda:0"


def test_a_full_gpu_is_tried_again(emulate):
    card = emulate()
    card.reserve(card.capacity)
    with pytest.raises(DeviceError, match="full"):
        KMeans(2, device="cuda").fit(X)
    card.reserve(-card.capacity)
    assert KMeans(2).fit(X).device_ == "cuda:0"


def test_a_finished_fit_holds_no_device_memory(emulate):
    card = emulate()
    model = KMeans(9, random_state=0).fit(blobs(300, 36))
    assert card.peak > 0 and card.free == card.capacity and model.device_ == "cuda:0"
