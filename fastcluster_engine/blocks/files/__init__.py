"""Rows in .npy and Parquet files.

`scan` finds the files and joins them in one stream. `npy` and `parquet` each read one file as a
`shard`, and `lease` keeps a memory map safe from truncation.
"""
