"""Compiled sequential steps, which run on the host whatever the backend."""
