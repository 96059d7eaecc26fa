"""Colour quantization: weighted colours through the one k-means."""
