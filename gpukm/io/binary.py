"""Array files: .npy, the vector formats of search benchmarks, HDF5 and safetensors."""

from collections.abc import Sequence
from pathlib import Path
from tokenize import TokenError
from typing import Any

import numpy as np

from gpukm.backends.arrays import BFLOAT16
from gpukm.datasets.checks import as_matrix
from gpukm.datasets.shards import RawShard, Shard, read_slices
from gpukm.io.optional import require

BIN_TYPES = {".fbin": "<f4", ".f16bin": "<f2", ".u8bin": "u1", ".i8bin": "i1"}
VECS_TYPES = {".fvecs": "<f4", ".bvecs": "u1"}
HDF5_ERRORS = RuntimeError, KeyError, TypeError  # h5py raises these too for a damaged file
SAFETENSORS_TYPES = {"F": "float", "I": "int", "U": "uint"}


def _checked_type(shape: Sequence[int], dtype: np.dtype) -> np.dtype:
    """The type as gpukm reads it. A shard may have no rows."""
    if dtype.kind in "OUS" or dtype == np.longdouble:
        raise ValueError(f"it holds {dtype}, not numbers of up to 64 bits")
    shape = [max(shape[0], 1), *shape[1:]] if len(shape) == 2 else shape
    return as_matrix(np.broadcast_to(np.zeros((), dtype), shape), "it").dtype


def open_npy(path: Path, key: str | None) -> Shard:
    try:
        array = np.lib.format.open_memmap(path, mode="r")
    except (ValueError, SyntaxError, TokenError) as error:
        if "mmap length" in str(error):
            raise ValueError(
                "it is shorter than its header says, so it may be truncated"
            ) from error
        if "magic string" in str(error):
            raise ValueError(
                "it has no .npy header; write it with numpy.save, or give its "
                "dtype (--dtype) and width (--width)"
            ) from error
        raise ValueError(str(error)) from error
    dtype = _checked_type(array.shape, array.dtype)
    kind = RawShard if array.flags.c_contiguous else _ColumnMajorShard
    return kind(path, array.offset, array.shape[0], array.shape[1], dtype)


class _ColumnMajorShard(RawShard):
    def read(self, ranges: Sequence[tuple[int, int]], out: np.ndarray) -> None:
        read_slices(np.lib.format.open_memmap(self.path, mode="r"), ranges, out)


def open_bin(path: Path, key: str | None) -> Shard:
    """Two little-endian uint32, rows and columns, and then the values."""
    header, dtype = np.fromfile(path, "<u4", 2).tolist(), np.dtype(BIN_TYPES[path.suffix.lower()])
    if len(header) < 2:
        raise ValueError("it is too short to have a header")
    (n, d), size = header, path.stat().st_size
    if size != (expected := 8 + n * d * dtype.itemsize):
        cause = "it may be truncated" if size < expected else "its type may not match its name"
        raise ValueError(
            f"its header gives {n:,} x {d:,}, or {expected:,} bytes, but it has {size:,}; {cause}"
        )
    return RawShard(path, 8, n, d, _checked_type(header, dtype))


def has_header(path: Path) -> bool:
    """Whether the file describes itself. Programs often give a raw array the ending .npy."""
    if path.suffix.lower() != ".npy":
        return path.suffix.lower() in {*BIN_TYPES, *VECS_TYPES, ".h5", ".hdf5", ".safetensors"}
    with path.open("rb") as file:
        return file.read(6) == np.lib.format.MAGIC_PREFIX


def open_raw(path: Path, element: Any, width: int) -> Shard:
    """Nothing but the values, row by row."""
    try:
        dtype = BFLOAT16 if str(element) == "bfloat16" else np.dtype(element)
    except TypeError:
        raise ValueError(f"dtype must be a type such as float32, not {element!r}") from None
    dtype, size = _checked_type((1, width), dtype), path.stat().st_size
    n, spare = divmod(size, width * dtype.itemsize)
    if spare:
        raise ValueError(
            f"its {size:,} bytes are not whole rows of {width:,} {element} values; it may be "
            "truncated, or have another type or width"
        )
    return RawShard(path, 0, n, width, dtype)


class VecsShard(RawShard):
    """Each row is its length as a little-endian int32, and then its values."""

    def __init__(self, path: Path, key: str | None) -> None:
        header, dtype = (
            np.fromfile(path, "<i4", 1).tolist(),
            np.dtype(VECS_TYPES[path.suffix.lower()]),
        )
        if not header or header[0] < 1:
            raise ValueError("it does not start with a row length")
        row_bytes = 4 + header[0] * dtype.itemsize
        n, spare = divmod(path.stat().st_size, row_bytes)
        if spare:
            raise ValueError(
                f"it ends partway through a row of {header[0]:,} values, so it may be truncated"
            )
        super().__init__(path, 0, n, header[0], _checked_type((n, header[0]), dtype))
        self._bytes = RawShard(path, 0, n, row_bytes, np.dtype(np.uint8))

    def read(self, ranges: Sequence[tuple[int, int]], out: np.ndarray) -> None:
        raw = np.empty((len(out), self._bytes.d), np.uint8)
        self._bytes.read(ranges, raw)
        if (is_odd := raw[:, :4].view("<i4")[:, 0] != self.d).any():
            row = np.concatenate([np.arange(*span) for span in ranges])[is_odd.argmax()]
            raise ValueError(
                f"{self.name}: row {row} does not have {self.d} values, as row 0 does."
            )
        out[:] = raw[:, 4:].view(self.file_dtype)


def _chosen(shapes: dict[str, Sequence[int]], key: str | None) -> str:
    matrices = [name for name, shape in shapes.items() if len(shape) == 2]
    if key is None and len(matrices) == 1:
        return matrices[0]
    if key is None or key.strip("/") not in shapes:
        wanted = "choose one with key (--key)" if key is None else f"none is called {key!r}"
        raise ValueError(f"it has {len(matrices)} 2D arrays, {matrices[:12]}; {wanted}")
    return key.strip("/")


class Hdf5Shard(Shard):
    def __init__(self, path: Path, key: str | None) -> None:
        h5py = require("h5py")
        shapes: dict[str, Any] = {}

        def note(name: str, item: Any) -> None:
            if isinstance(item, h5py.Dataset):
                shapes[name] = item.shape or ()

        try:
            with h5py.File(path, "r") as file:
                file.visititems(note)
                self.path, self.name, self.key = path, str(path), _chosen(shapes, key)
                self.dtype = _checked_type(shapes[self.key], file[self.key].dtype).newbyteorder("=")
        except HDF5_ERRORS as error:
            raise ValueError(str(error)) from error
        self.n, self.d = shapes[self.key]

    def read(self, ranges: Sequence[tuple[int, int]], out: np.ndarray) -> None:
        try:
            with require("h5py").File(self.path, "r") as file:
                read_slices(file[self.key], ranges, out)
        except (OSError, *HDF5_ERRORS) as error:
            raise ValueError(f"cannot read {self.name}: {error}") from error


class SafetensorsShard(Shard):
    def __init__(self, path: Path, key: str | None) -> None:
        self.path, self.name = path, str(path)
        try:
            with self._open() as file:
                shapes = {name: file.get_slice(name).get_shape() for name in file.keys()}  # noqa: SIM118
                self.key = _chosen(shapes, key)
                code = file.get_slice(self.key).get_dtype()
        except require("safetensors").SafetensorError as error:
            raise ValueError(str(error)) from error
        if code != "BF16" and not (
            code[0] in SAFETENSORS_TYPES and code[1:].isdigit() and code != "F4"
        ):
            raise ValueError(f"its type is {code}, which gpukm does not read")
        dtype = BFLOAT16 if code == "BF16" else np.dtype(SAFETENSORS_TYPES[code[0]] + code[1:])
        self.dtype = _checked_type(shapes[self.key], dtype)
        self.n, self.d = shapes[self.key]

    def _open(self) -> Any:
        require("ml_dtypes")  # teaches NumPy the name bfloat16
        return require("safetensors").safe_open(self.path, "np")

    def read(self, ranges: Sequence[tuple[int, int]], out: np.ndarray) -> None:
        with self._open() as file:
            read_slices(file.get_slice(self.key), ranges, out)
