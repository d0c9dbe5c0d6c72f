"""Linear algebra that LAPACK does not offer, or that must run on any backend.

lanczos.py   the largest eigenpairs of an operator that is known only by its products
lobpcg.py    the smallest, given a preconditioner
bases.py     orthonormalising and projecting, without mixing the scales of columns
tall.py      the sparse and dense products that LOBPCG is made of
"""
