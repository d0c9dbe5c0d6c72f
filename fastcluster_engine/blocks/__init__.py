"""Where the rows are: in memory, in files, or on Dask workers."""
