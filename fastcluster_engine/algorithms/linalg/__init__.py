"""Eigensolvers for operators that are known only by their products."""
