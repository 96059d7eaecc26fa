"""Real CuPy and NVRTC over emulated cards, which run each kernel's compiled PTX on the CPU."""

from tests.emulator.assembler import KernelFault
from tests.emulator.card import CARDS, Card
from tests.emulator.driver import insert, install, remove

__all__ = ["CARDS", "Card", "KernelFault", "insert", "install", "remove"]
