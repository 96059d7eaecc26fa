"""Puts emulated cards beneath real CuPy, which then compiles with real NVRTC, to PTX.

CuPy links CUDA's runtime statically, so there is no library to replace. Its modules reach that
runtime through a Cython table of function pointers, which they read when first imported. `install`
points the table at stubs that call the inserted `Card`.
"""

import ctypes
import os
import re
import sys
import sysconfig
from functools import cache, partial

from gpukm.backends.cuda import libcuda, sources
from tests.emulator import build
from tests.emulator.assembler import Extent, KernelFault
from tests.emulator.card import POISON, Card

_NO_CARD = Card(gpus=0)
_inserted = _NO_CARD
_METHODS = {"free": "freeHost"}  # a card's `free` is a number

_capsule_name = ctypes.PYFUNCTYPE(ctypes.c_void_p, ctypes.py_object)(
    ("PyCapsule_GetName", ctypes.pythonapi)
)
_new_capsule = ctypes.PYFUNCTYPE(ctypes.py_object, *[ctypes.c_void_p] * 3)(
    ("PyCapsule_New", ctypes.pythonapi)
)


def _call(name, *arguments, is_finalizing=sys.is_finalizing):
    if is_finalizing():  # this module's names may be gone, and only frees are left to do
        return 0
    return getattr(_inserted, _METHODS.get(name, name))(*arguments)


def _stub(name, signature):
    """C that passes a call on to Python. Unlike a ctypes callback, it lets exceptions through."""
    result, listed = re.fullmatch(r"(.*?)\((.*)\)", signature).groups()
    result = "PyObject*" if "__pyx_obj" in result else result
    types = [own for own in listed.split(", ") if not re.search("__pyx_|^void$", own)]
    parameters = ", ".join(f"{own} a{index}" for index, own in enumerate(types))
    codes = "".join("O" if "PyObject" in own else "L" for own in types)
    values = "".join(f", {'(long long)' * (c == 'L')}a{index}" for index, c in enumerate(codes))
    failure = 0 if "intptr_t" in result else -1
    ending = "found" if "PyObject" in result else f"found ? as_number(found) : {failure}"
    return f"""
        PyObject* target_{name};
        {result} stub_{name}({parameters}) {{
            PyObject* found = PyObject_CallFunction(target_{name}, "({codes})"{values});
            return {ending};
        }}"""


_HEADING = """
    #include <Python.h>
    static long long as_number(PyObject* found) {
        const long long number = PyLong_AsLongLong(found);
        Py_DECREF(found);
        return number;
    }"""


@cache
def install():
    """Call before anything imports CuPy. The process can then use no real card."""
    assert "cupy" not in sys.modules, "CuPy was imported before the emulator was installed"
    from cupy_backends.cuda.api import driver, runtime

    os.environ["CUPY_CACHE_DIR"] = str(build.BUILT / "cupy")
    os.environ["CUPY_COMPILE_WITH_PTX"] = "1"
    libcuda.context_recorder = lambda: partial(_call, "cuCtxRecordEvent")
    calls = [
        (module, name, _capsule_name(capsule))
        for module in (runtime, driver)
        for name, capsule in module.__pyx_capi__.items()
        if hasattr(Card, name)
    ]
    stubs = "".join(_stub(name, ctypes.string_at(own).decode()) for _, name, own in calls)
    library = build.library([f'{_HEADING}\nextern "C" {{{stubs}}}'], sysconfig.get_path("include"))
    for module, name, signature in calls:
        setattr(module, name, target := partial(_call, name))
        ctypes.py_object.in_dll(library, f"target_{name}").value = target
        # The stub's own reference: CuPy still frees memory after Python has cleared its modules.
        ctypes.pythonapi.Py_IncRef(ctypes.py_object(target))
        stub = ctypes.cast(library[f"stub_{name}"], ctypes.c_void_p)
        module.__pyx_capi__[name] = _new_capsule(stub, signature, None)


class _Loaded:
    def __init__(self, kernel, cupy):
        vars(self).update(_kernel=kernel, _cupy=cupy)

    def __getattr__(self, name):
        return getattr(self._kernel, name)

    def __setattr__(self, name, value):
        setattr(self._kernel, name, value)

    def __call__(self, grid, block, args, **options):
        code = sources.whole_source(sources.kernels()[self.name][0])
        _inserted.thread.extents = _extents(self.name, code, args, self._cupy)
        self._kernel(grid, block, args, **options)


@cache
def _cupy():
    import cupy

    class RawKernel(cupy.RawKernel):
        """Tells the card which memory each launch may touch, and which it may write."""

        def __call__(self, grid, block, args, **options):
            _inserted.thread.extents = _extents(self.name, self.code, args, cupy)
            super().__call__(grid, block, args, **options)

    class RawModule(cupy.RawModule):
        """The same, for a kernel that was compiled ahead."""

        def get_function(self, name):
            return _Loaded(super().get_function(name), cupy)

    cupy.RawKernel, cupy.RawModule = RawKernel, RawModule
    # CuPy remembers a device's capability for good, and tests change it.
    cupy.cuda.compiler._get_arch = lambda: str(_inserted.capability)
    return cupy


@cache
def _writable(name, code):
    return [not own.strip().startswith("const") for own in sources.parameter_lists(code)[name]]


def _extents(name, code, arguments, cupy):
    if len(arguments) != len(_writable(name, code)):
        raise KernelFault(f"{name}: the arguments do not match the parameters")
    arrays = [
        (array, is_writable)
        for array, is_writable in zip(arguments, _writable(name, code), strict=True)
        if isinstance(array, cupy.ndarray)
    ]
    if any(array.size and array.data.device_id != _inserted.thread.device for array, _ in arrays):
        raise KernelFault(f"{name}: an argument is on another device")
    return [Extent(a.data.ptr, a.data.ptr + a.nbytes, a.itemsize, w) for a, w in arrays]


def _poisoned(pool, size):
    memory = pool.malloc(size)
    ctypes.memset(memory.ptr, POISON, size)
    _inserted.peak = max(_inserted.peak, _inserted.capacity - _inserted.free)
    return memory


def insert(card):
    """Make `card` the machine's, with an empty pool that poisons what it hands out."""
    global _inserted
    install()
    _inserted, cupy = card, _cupy()
    cupy.clear_memo()
    pool = cupy._default_memory_pool = cupy.cuda.MemoryPool()
    cupy.cuda.set_allocator(partial(_poisoned, pool))
    return card


def remove():
    global _inserted
    _inserted = _NO_CARD
