"""Hierarchical clustering, bottom-up and top-down."""
