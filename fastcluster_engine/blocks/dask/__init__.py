"""Rows on Dask workers. Importing anything here imports Dask."""
