"""Where the rows are. Algorithms see only `protocol.Blocks`, which `inputs` makes from a user's X.

Implementations:
    memory, sparse   one block in this process; `local` is what the local kinds share
    device           rows on a GPU, or on their way to one
    streamed         a `stream.Stream`, read again on each pass; `files/` makes one
    dask/            blocks on Dask workers

Helpers:
    arrays, outputs                 frames and lists as blocks; results brought to the host
    embeddings                      a column of lists as a matrix
    ahead                           reading on other threads
    hashing                         a checksum, to notice rows that change between passes
    comparison                      whether an array has changed, given a copy
    directions                      rows of zeros under the cosine metric
    sparse_checks, sparse_formats   refusing malformed sparse matrices
"""
