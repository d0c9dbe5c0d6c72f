"""Sending a few rows by the routes that many would take."""

from fastcluster_engine.algorithms.hierarchy import agglomerative


def gather_equal_rows(monkeypatch):
    monkeypatch.setattr(agglomerative, "_UNMERGED_MAX_ROWS", 0)


def as_for_many_rows(monkeypatch):
    """With no whole matrix, so that the backend searches for neighbours."""
    gather_equal_rows(monkeypatch)
    monkeypatch.setattr(agglomerative, "_MATRIX_MAX_ROWS", 1)
    monkeypatch.setattr(agglomerative, "_SINGLE_MATRIX_MAX_ROWS", 1)
