"""Turns a kernel's PTX into the tables that the machine runs."""

import ctypes
import re
from functools import cache
from typing import NamedTuple

import numpy as np

from tests.emulator import build

SHARED_START = 1024  # in memory.h
# In the order of `Special` in machine.h.
SPECIALS = ["%tid.x", "%laneid", "%ctaid.x", "%ctaid.y", "%ctaid.z", "%ntid.x"]
SPECIALS += ["%nctaid.x", "%nctaid.y", "%nctaid.z"]
FIXED = {"%tid.y": 0, "%tid.z": 0, "%ntid.y": 1, "%ntid.z": 1, "WARP_SZ": 32}
INSTRUCTION = np.dtype(
    [(name, np.int64) for name in ("operation", "operands", "offset")]
    + [(name, np.int32) for name in ("count", "guard", "is_negated", "line")]
)

_VARIABLE = re.compile(
    r"(\.extern )?\.(param|shared|local|global|const)\s+(?:\.align (\d+) )?\.[a-z](\d+)"
    r"(?: \.ptr[.\w ]*? \.align \d+)?\s+([\w$]+)(?:\[(\d*)\])?(?: = \{?([^;}]*))?"
)
_STATEMENT = re.compile(r"[{}\s]*(?:@(!?)(\S+)\s+)?([a-z][\w.:]*)(.*)")
_OPERAND = re.compile(r"\[[^\]]*\]|[^\s,{}|]+")


class KernelFault(RuntimeError):
    pass


class Extent(NamedTuple):
    """Memory that a kernel may touch. Races are tracked by item, unless `item_bytes` is 0."""

    begin: int
    end: int
    item_bytes: int
    is_writable: bool


class _Launch(ctypes.Structure):
    _fields_ = (
        *((name, ctypes.c_void_p) for name in ("code", "constants", "parameters", "extents")),
        *((f"{name}_count", ctypes.c_int) for name in ("constant", "register")),
        ("parameter_bytes", ctypes.c_int),
        ("extent_count", ctypes.c_int),
        ("grid", ctypes.c_int * 3),
        *((name, ctypes.c_int) for name in ("threads", "shared_bytes", "local_bytes")),
        *((name, ctypes.c_int) for name in ("capability", "has_fenced", "line")),
    )


@cache
def _operation(opcode):
    if not (found := build.machine().decode(opcode.encode())):
        raise NotImplementedError(f"{opcode} is not emulated; see tests/emulator/machine/")
    return found


def _number(text):
    """The bits of a literal."""
    return int(text[2:], 16) if text[:2] in ("0f", "0d", "0F", "0D") else int(text.rstrip("U"), 0)


def _split(opcode, text):
    """An opcode and flat operands that the machine knows, and the offset of the first address."""
    operands, offsets = [], []
    for operand in _OPERAND.findall(text):
        if operand[0] == "[":
            operand, _, offset = operand[1:-1].replace(" ", "").partition("+")
            offsets.append(offset or "0")
        operands.append(operand)
    operands[2:2] = offsets[1:]  # only cp.async has a second address
    if opcode.startswith("mov.") and "{" in text:
        opcode = ("unpack" if text.lstrip()[0] == "{" else "pack") + opcode[3:]
    elif opcode.startswith("red."):
        opcode, operands = "atom" + opcode[3:], ["_", *operands]
    elif opcode.startswith("shfl.") and "|" not in text:
        operands.insert(1, "_")
    elif ("|" in text and not opcode.startswith("shfl.")) or "!" in text:
        raise NotImplementedError(f"{opcode}{text} is not emulated")
    return opcode, operands, _number(offsets[0]) if offsets else 0


class Kernel:
    def __init__(self, ptx, name):
        self.name = name
        self._lines = ptx.splitlines()
        start = ptx.index(f".entry {name}(")
        body = re.split(r"\n\.(?:visible|weak|func|section)", ptx[start:])[0]
        most_threads = re.search(r"\.maxntid (\d+)", body)
        self.most_threads = int(most_threads[1]) if most_threads else 1024
        self._lay_out(ptx[: ptx.index(".entry ")], body)
        self._assemble(body, ptx.count("\n", 0, start))

    def _lay_out(self, heading, body):
        """Give an address to each variable that the kernel names."""
        self._addresses, self._tables, self.parameters = dict(FIXED), [], []
        self._bytes = {"param": 0, "shared": 0, "local": 0}
        words = set(re.findall(r"[\w$]+", body))
        declared = _VARIABLE.findall(heading + body)
        declared.sort(key=lambda variable: variable[0])  # dynamic shared memory comes last
        for is_dynamic, space, alignment, bits, name, count, values in declared:
            if name not in words:
                continue
            if space in ("global", "const"):
                table = np.zeros(int(count or 1), f"u{int(bits) // 8}")
                given = [_number(value) % 2 ** int(bits) for value in _OPERAND.findall(values)]
                table[: len(given)] = given
                self._tables.append(table)
                self._addresses[name] = table.ctypes.data
                continue
            size = 0 if is_dynamic else int(bits) // 8 * int(count or 1)
            offset = self._bytes[space] + -self._bytes[space] % int(alignment or int(bits) // 8)
            self._addresses[name] = offset + SHARED_START * (space == "shared")
            self._bytes[space] = offset + size
            if space == "param":
                self.parameters.append((offset, size))
        self.static_shared_bytes = self._bytes["shared"]

    def _assemble(self, body, first_line):
        statements, labels = [], {}
        for line, text in enumerate(body.splitlines(), first_line):
            for statement in text.partition("//")[0].split(";"):
                if statement.endswith(":"):
                    labels[statement[:-1].strip()] = len(statements)
                elif match := _STATEMENT.fullmatch(statement):
                    statements.append((line, *match.groups()[:2], *_split(*match.groups()[2:])))
        statements.append((first_line, None, None, "ret", [], 0))

        named = dict.fromkeys(name for own in statements for name in (own[2], *own[4]) if name)
        constants = {
            name: self._addresses[name] if name in self._addresses else _number(name) % 2**64
            for name in named
            if name in self._addresses or name[0] in "-0123456789"
        }
        specials = {name for name in named if re.fullmatch(r"%[a-z_]{3,}(\.[xyz])?", name)}
        if unknown := specials - {*SPECIALS, *FIXED}:
            raise NotImplementedError(f"{unknown} is not emulated")
        order = dict.fromkeys([*SPECIALS, *constants, *named])
        slots = {name: slot for slot, name in enumerate(order)}
        self._register_count = len(slots)
        self._constants = np.array(list(constants.values()), np.uint64)
        self._operands = np.array([slots[name] for own in statements for name in own[4]], np.int32)
        rows, address = [], self._operands.ctypes.data
        for line, negation, guard, opcode, operands, offset in statements:
            offset = labels[operands[0]] if opcode.startswith("bra") else offset
            guarding = slots.get(guard, -1), bool(negation)
            rows.append((_operation(opcode), address, offset, len(operands), *guarding, line))
            address += 4 * len(operands)
        self._code = np.array(rows, INSTRUCTION)

    def read_parameters(self, pointers):
        """The arguments' bytes, from the array of pointers that the driver is given."""
        packed = bytearray(self._bytes["param"])
        addresses = (ctypes.c_void_p * len(self.parameters)).from_address(pointers)
        for (offset, size), address in zip(self.parameters, addresses, strict=True):
            packed[offset : offset + size] = ctypes.string_at(address, size)
        return bytes(packed)

    def run(self, grid, threads, shared_bytes, parameters, extents, capability):
        tables = [Extent(t.ctypes.data, t.ctypes.data + t.nbytes, 0, False) for t in self._tables]
        extents = np.array([*extents, *tables], np.uint64)
        launch = _Launch(
            code=self._code.ctypes.data,
            constants=self._constants.ctypes.data,
            parameters=ctypes.cast(parameters, ctypes.c_void_p),
            extents=extents.ctypes.data,
            constant_count=len(self._constants),
            register_count=self._register_count,
            parameter_bytes=len(parameters),
            extent_count=len(extents),
            grid=grid,
            threads=threads,
            shared_bytes=self.static_shared_bytes + shared_bytes,
            local_bytes=self._bytes["local"],
            capability=capability,
        )
        if failure := build.machine().run(ctypes.byref(launch)):
            instruction = " ".join(self._lines[launch.line].split())[:120]
            raise KernelFault(f"{self.name}: {failure.decode()}, at `{instruction}`")


kernel = cache(Kernel)
