"""Distances under any metric, from rows or as users give them."""
