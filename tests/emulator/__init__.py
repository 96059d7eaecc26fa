"""Runs the shipped CUDA kernels, and the CUDA backend's own Python, on the CPU."""

from tests.emulator.card import CARDS, EmulatedCuPy, KernelFault

__all__ = ["CARDS", "EmulatedCuPy", "KernelFault"]
