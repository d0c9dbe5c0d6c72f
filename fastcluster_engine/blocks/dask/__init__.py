"""Rows on Dask workers. Importing anything here imports Dask.

`partitions` turns a collection into a plain graph, with its rows in a fixed `order`. `blocks` runs
each pass as `tasks` on the workers, where `checksum` and `hashing` notice a block that has changed.
`column` hands results for each row back to a frame.
"""
