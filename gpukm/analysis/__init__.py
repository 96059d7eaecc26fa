"""Judging and explaining clusters."""
