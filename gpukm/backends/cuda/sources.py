"""Finds the CUDA sources, and reads each kernel's signature from them."""

import hashlib
import re
from collections.abc import Mapping
from functools import cache
from pathlib import Path
from typing import NamedTuple

import numpy as np

Defines = Mapping[str, str | int]

_KERNEL = re.compile(r"__global__ void\s+__launch_bounds__\([^)]*\)\s+(\w+)\(([^)]*)\)")
_INCLUDE = re.compile(r'#include "(.+)"')
_DTYPES = {
    "int": "int32",
    "float": "float32",
    "double": "float64",
    "index_t": "int64",
    "half_t": "float16",
    "byte_t": "uint8",
    "bfloat16": "uint16",
    "sparse": "int64",
}


class Parameter(NamedTuple):
    name: str
    dtype: np.dtype
    is_pointer: bool


def kernel_folder() -> Path:
    """gpukm/kernels in a wheel; the package's sibling in a checkout."""
    package = Path(__file__).parents[2]
    return package / "kernels" if (package / "kernels").is_dir() else package.parent / "kernels"


@cache
def digest() -> str:
    """Changes whenever a kernel does."""
    paths = sorted(kernel_folder().rglob("*.cu*"))
    return hashlib.sha256(b"".join(path.read_bytes() for path in paths)).hexdigest()[:16]


def parameter_lists(code: str) -> dict[str, list[str]]:
    """The declarations of each kernel's parameters, by its name."""
    return {name: parameters.split(",") for name, parameters in _KERNEL.findall(code)}


@cache
def kernels() -> dict[str, tuple[str, list[str]]]:
    """Each kernel's file and parameter list, by name."""
    return {
        name: (path.relative_to(kernel_folder()).as_posix(), parameters)
        for path in sorted(kernel_folder().rglob("*.cu"))
        for name, parameters in parameter_lists(path.read_text(encoding="utf-8")).items()
    }


@cache
def whole_source(file: str) -> str:
    """The file with its headers pasted in, since CuPy's disk cache would not see them change.

    The file's name, like every `#include`, is relative to the kernel folder.
    """
    seen = set()

    def paste(name: str) -> str:
        if name in seen:
            return ""
        seen.add(name)
        text = (kernel_folder() / name).read_text(encoding="utf-8")
        return _INCLUDE.sub(lambda match: paste(match[1]), text)

    return paste(file)


@cache
def _words(file: str) -> frozenset[str]:
    return frozenset(re.findall(r"\w+", re.sub("//.*", "", whole_source(file))))


def heading(file: str, defines: Defines) -> str:
    """What goes before `whole_source`. Defines that it never uses would only multiply its variants.

    As options they would cost more: CuPy runs NVRTC an extra time for each new set of those.
    """
    used = sorted(defines.keys() & _words(file))
    return "".join(f"#define {name} {defines[name]}\n" for name in used)


def storage_dtype(c_type: str) -> np.dtype:
    """The NumPy type that holds values of a type named in the kernels."""
    return np.dtype(_DTYPES.get(c_type, c_type))


def signature(kernel: str, defines: Defines) -> list[Parameter]:
    """A type called `row_t` is whatever the define `ROW` says, and so on."""
    parameters = []
    for declaration in kernels()[kernel][1]:
        c_type, name = re.sub(r"\bconst\b|__restrict__|\*", " ", declaration).split()
        c_type = str(defines.get(c_type.removesuffix("_t").upper(), c_type))
        parameters.append(Parameter(name, storage_dtype(c_type), "*" in declaration))
    return parameters
