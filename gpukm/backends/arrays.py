"""Other libraries' arrays. Neither torch nor CuPy is imported unless the caller has done so."""

import sys
from functools import cache
from typing import Any

import numpy as np

# NumPy has no bfloat16, so its bits travel under a type that nothing can mistake for an integer.
BFLOAT16 = np.dtype([("bfloat16", np.uint16)])


def is_torch(array: Any) -> bool:
    return isinstance(array, getattr(sys.modules.get("torch"), "Tensor", ()))


def is_cupy(array: Any) -> bool:
    return isinstance(array, getattr(sys.modules.get("cupy"), "ndarray", ()))


def is_dask(array: Any) -> bool:
    return isinstance(array, getattr(sys.modules.get("dask.array"), "Array", ()))


def is_sparse(array: Any) -> bool:
    return "scipy.sparse" in sys.modules and sys.modules["scipy.sparse"].issparse(array)


def is_device_sparse(array: Any) -> bool:
    module = sys.modules.get("cupyx.scipy.sparse")
    return module is not None and module.issparse(array)


def gpu_of(array: Any) -> int | None:
    """The number of the GPU that holds `array`, if one does."""
    if is_cupy(array):
        return array.device.id
    return array.device.index if is_torch(array) and array.is_cuda else None


def element_of(array: Any) -> str:
    """The element type's name, spelled as NumPy would."""
    if is_torch(array):
        return str(array.dtype).removeprefix("torch.")
    return _name_of(array.dtype)


@cache  # NumPy works a name out afresh each time
def _name_of(dtype: np.dtype) -> str:
    return "bfloat16" if dtype == BFLOAT16 else dtype.name


def center_dtype_for(element: str) -> np.dtype:
    """float32 where that holds every value of the type, otherwise float64."""
    wide = element in ("float64", "int32", "uint32", "int64", "uint64")
    return np.dtype(np.float64 if wide else np.float32)


def torch_bits(tensor: Any) -> Any:
    """The tensor's memory, with no gradient, in a type that NumPy and CuPy both have."""
    tensor = (finished(tensor) if tensor.is_neg() else tensor).detach().resolve_neg()
    return tensor.view(sys.modules["torch"].int16) if element_of(tensor) == "bfloat16" else tensor


def finished(array: Any) -> Any:
    """`array`, once no stream is writing it. Only then may its own library copy it."""
    if gpu_of(array) is not None:
        if is_torch(array):
            sys.modules["torch"].cuda.synchronize(array.device)
        else:
            array.device.synchronize()
    return array


def reshaped(array: Any, *shape: int) -> Any:
    """`reshape`, for a caller's array. torch would copy on a stream that waits for no other."""
    is_copied = is_torch(array) and not array.is_contiguous()
    return (finished(array) if is_copied else array).reshape(*shape)


def as_numpy(array: Any) -> np.ndarray:
    """`array` on the host, without a copy if it is there already."""
    array = finished(array)
    if is_torch(array):
        host = torch_bits(array).cpu().numpy()
    else:
        array = host = array.get() if is_cupy(array) else np.asarray(array)
    return host.view(BFLOAT16) if element_of(array) == "bfloat16" else host


def gathered(array: Any, indices: np.ndarray) -> np.ndarray:
    """These rows of a dense array, on the host."""
    array = finished(array)
    if is_cupy(array):
        with array.device:
            return as_numpy(array[indices])
    if is_torch(array) and (element := element_of(array)).startswith("uint"):
        signed = getattr(
            sys.modules["torch"], element[1:]
        )  # torch cannot index wide unsigned types
        return as_numpy(array.view(signed)[indices]).view(element)
    return as_numpy(array[indices])


def widen_bfloat16(array: np.ndarray) -> np.ndarray:
    """bfloat16 as float32; any other type as it is."""
    if array.dtype != BFLOAT16:
        return array
    return np.left_shift(array["bfloat16"], 16, dtype=np.uint32).view(np.float32)


def as_dense(array: Any) -> np.ndarray:
    """A small array of any kind, as plain numbers on the host."""
    return array.toarray() if is_sparse(array) else widen_bfloat16(as_numpy(array))


def labels_like(caller: Any, labels: Any) -> Any:
    """As `like`. torch gets int64, which its losses and embeddings need."""
    result = like(caller, labels)
    return result.long() if is_torch(caller) else result


def like(caller: Any, result: Any) -> Any:
    """`result`, a NumPy or CuPy array, in the array type and on the device of `caller`."""
    if is_torch(caller):
        torch = sys.modules["torch"]
        tensor = torch.from_dlpack(result) if is_cupy(result) else torch.from_numpy(result)
        return tensor.to(caller.device)
    if not is_cupy(caller):
        return as_numpy(result)
    with caller.device:
        return sys.modules["cupy"].asarray(result)
