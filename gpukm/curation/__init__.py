"""Cleaning a corpus of embeddings: exact near-duplicates, and balanced samples."""
