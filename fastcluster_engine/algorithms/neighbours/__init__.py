"""Nearest neighbours, and the structures that graph methods share."""
