"""Choosing a device, and what happens when it does not work."""

import ctypes
import multiprocessing
import sys
import warnings
from concurrent.futures import ProcessPoolExecutor
from types import SimpleNamespace
from unittest.mock import Mock

import numpy as np
import pytest
from numpy.testing import assert_array_equal

from gpukm import DeviceError, DeviceMemoryError, KMeans
from gpukm.backends import select
from gpukm.backends.cuda import libcuda, plan, probe
from tests import reference
from tests.data import blobs

X = blobs(40, 3)


@pytest.fixture(autouse=True)
def _forget_warnings():
    select._warn_once.cache_clear()


@pytest.fixture
def install_driver(monkeypatch):
    """Stands in for libcuda."""

    def install(gpus=1, version=13000, status=0):
        def setting(value):
            return lambda to: ctypes.memmove(to, bytes(ctypes.c_int(value)), 4) * 0

        library = SimpleNamespace(
            cuInit=lambda flags: status,
            cuDeviceGetCount=setting(gpus),
            cuDriverGetVersion=setting(version),
        )
        monkeypatch.setattr(libcuda, "library", lambda: library)

    return install


def assert_unusable(message, is_silent=False):
    with pytest.raises(DeviceError, match=message):
        KMeans(2, device="cuda").fit(X)
    with warnings.catch_warnings(record=True, action="always") as caught:
        assert [KMeans(2).fit(X).device_ for _ in range(2)] == ["cpu", "cpu"]
    assert len(caught) == (0 if is_silent else 1)


def test_no_driver(install_cupy, monkeypatch):
    install_cupy(None)
    monkeypatch.setattr(libcuda, "library", lambda: ctypes.CDLL("libabsent.so"))
    assert_unusable("No NVIDIA driver", is_silent=True)


@pytest.mark.parametrize(
    ("driver", "message"),
    [
        ({"status": 100}, "sees no GPU"),
        ({"status": 802}, r"error 802.*fabricmanager"),
        ({"status": 803}, r"error 803.*reboot"),
        ({"status": 999}, r"error 999.*nvidia-smi"),
        ({"version": 11080}, "only CUDA 11"),
        ({"version": 12040}, r"not installed.*cupy-cuda12x \"cuda-toolkit\[cudart,nvrtc\]==12"),
    ],
)
def test_only_the_lack_of_a_device_is_silent(install_cupy, install_driver, driver, message):
    install_cupy(None)
    install_driver(**driver)
    assert_unusable(message, is_silent=driver == {"status": 100})


@pytest.mark.parametrize(
    ("fault", "message"),
    [("*total = -sum", "wrong answer"), ("*total = ?", "cannot be compiled.*cupy-cuda13x")],
)
def test_a_broken_compiler(emulate, install_driver, fault, message):
    install_driver()
    emulate(edit=lambda code: code.replace("*total = sum", fault))
    assert_unusable(message)


def test_a_kernel_cache_that_cannot_be_written(emulate, monkeypatch, tmp_path):
    emulate()
    compiler = sys.modules["cupy"].cuda.compiler
    folder = tmp_path / "kernels"
    monkeypatch.setenv("CUPY_CACHE_DIR", str(folder))
    if backend := getattr(compiler, "_kernel_cache_backend", None):  # newer CuPy reads it only once
        monkeypatch.setattr(backend, "_cache_dir", str(folder))
    folder.touch()  # permissions would not stop root
    assert_unusable("cannot be saved.*kernels.*CUPY_CACHE_DIR")


def test_a_kernel_cache_that_cannot_be_made(install_cupy, monkeypatch, tmp_path):
    (tmp_path / "file").touch()
    folder = tmp_path / "file" / "kernels"
    install_cupy(None)
    monkeypatch.setenv("CUPY_CACHE_DIR", str(folder))
    monkeypatch.setattr(probe, "import_module", lambda name: folder.mkdir(parents=True))
    assert_unusable("cannot make its cache.*CUPY_CACHE_DIR")


def in_a_forked_child(is_known):
    if not is_known:  # as when another library was the one that used CUDA
        probe.FINDINGS.clear()
    assert_unusable("spawn")


@pytest.mark.filterwarnings("ignore:.*fork:DeprecationWarning")
@pytest.mark.parametrize("is_known", [True, False])
def test_a_child_forked_after_the_gpu_was_used(emulate, is_known):
    emulate()
    assert KMeans(2).fit(X).device_ == "cuda:0"
    with ProcessPoolExecutor(1, multiprocessing.get_context("fork")) as pool:
        pool.submit(in_a_forked_child, is_known).result(timeout=60)
    assert KMeans(2).fit(X).device_ == "cuda:0"


@pytest.mark.parametrize("memory_limit", [None, "200kB"])
def test_only_the_gpu_asked_for_gets_a_context(emulate, memory_limit):
    card, rows = emulate(), blobs(2000, 36)
    card.full.add(0)
    model = KMeans(3, init=rows[:3], max_iter=2, device="cuda:1", memory_limit=memory_limit)
    assert_array_equal(model.fit(rows).predict(rows), model.labels_)
    assert model.streamed_ == bool(memory_limit) and card.contexts == {1}


def test_a_thread_keeps_the_gpu_that_it_was_using(emulate):
    emulate()
    cupy = sys.modules["cupy"]
    cupy.empty(1)
    assert KMeans(2, device="cuda:1").fit(X).device_ == "cuda:1"
    assert cupy.empty(1).device.id == 0


@pytest.mark.parametrize("driver", ["new", "refusing", "old"])
def test_rows_on_the_card_are_read_after_every_streams_work(emulate, monkeypatch, driver):
    card, cupy, calls = emulate(), sys.modules["cupy"], Mock()
    monkeypatch.setattr(plan, "FEW_ROWS", 1000)
    model, rows = KMeans.from_centers(X[:3]), cupy.asarray(X)
    model.predict(rows)
    calls.cuCtxRecordEvent.return_value = 801 if driver == "refusing" else 0
    recorder = None if driver == "old" else calls.cuCtxRecordEvent
    monkeypatch.setattr(libcuda, "context_recorder", lambda: recorder)
    for name in ("streamWaitEvent", "deviceSynchronize", "launchKernel"):
        calls.attach_mock(Mock(wraps=getattr(card, name)), name)
        monkeypatch.setattr(card, name, getattr(calls, name))
    with cupy.cuda.Stream(non_blocking=True) as stream:
        assert_array_equal(model.predict(rows).get(), reference.labels(X, X[:3]))
    ordering = "streamWaitEvent" if driver == "new" else "deviceSynchronize"
    assert [own[0] for own in calls.mock_calls][-3:] == [ordering, "launchKernel", "launchKernel"]
    if driver == "new":
        context, event = recorder.call_args.args
        assert context == card.ctxGetCurrent() and not calls.deviceSynchronize.called
        assert calls.streamWaitEvent.call_args.args[:2] == (stream.ptr, event)


def test_the_environment_says_what_auto_means(emulate, monkeypatch):
    emulate()
    assert KMeans(2).fit(X).device_ == "cuda:0"
    monkeypatch.setenv("GPUKM_DEVICE", "cpu")
    assert KMeans(2).fit(X).device_ == "cpu"
    assert KMeans(2, device="cuda:0").fit(X).device_ == "cuda:0"
    monkeypatch.setenv("GPUKM_DEVICE", "cuda:3")
    with pytest.raises(DeviceError, match=r"GPUKM_DEVICE.*no cuda:3"):
        KMeans(2).fit(X)


def like_rmm(size):
    if size > 10**6:
        raise MemoryError("std::bad_alloc: out_of_memory: CUDA error")
    cuda = sys.modules["cupy"].cuda
    return cuda.MemoryPointer(cuda.Memory(size), 0)


@pytest.mark.parametrize("allocator", ["pool", None, like_rmm])
def test_running_out_of_device_memory_names_the_sizes(emulate, allocator):
    emulate(capacity=10**6)
    if allocator != "pool":
        sys.modules["cupy"].cuda.set_allocator(allocator)
    with pytest.raises(DeviceMemoryError, match=r"1\.0 MB free.*10,000 x 36 float32.*1\.4 MB"):
        KMeans(2, memory_limit="1GB").fit(blobs(10_000, 36))
    assert KMeans(2).fit(X).device_ == "cuda:0"


def test_rows_beyond_the_limit_of_cupys_pool_are_streamed(emulate, monkeypatch):
    monkeypatch.setenv("CUPY_GPU_MEMORY_LIMIT", "1000000")
    card, rows = emulate(), blobs(8000, 36)
    model = KMeans(3, init=rows[:3], max_iter=1).fit(rows)
    assert model.streamed_ and model.device_ == "cuda:0" and card.peak < 10**6 < rows.nbytes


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


def test_a_sparse_matrix_on_the_device(cuda, monkeypatch):
    import cupyx
    from cupyx.scipy import sparse

    # Making a matrix asks cuSPARSE, a large download, for a descriptor that nothing reads.
    monkeypatch.setitem(vars(cupyx), "cusparse", Mock())
    dense = np.float32(np.arange(60).reshape(12, 5) % 7 > 3)
    rows, columns = np.nonzero(dense)
    starts = np.searchsorted(rows, np.arange(13))
    parts = dense[rows, columns], np.int32(columns), np.int32(starts)
    matrix = sparse.csr_matrix(tuple(map(cuda.asarray, parts)), shape=dense.shape)
    model = KMeans(3, init=dense[:3]).fit(matrix)
    assert model.device_ == "cuda:0"
    assert_array_equal(model.labels_, KMeans(3, init=dense[:3]).fit(dense).labels_)
    assert_array_equal(model.predict(matrix), model.labels_)
