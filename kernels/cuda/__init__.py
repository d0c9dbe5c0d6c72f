"""The `cuda` backend: CUDA C++ in `.cu` files, compiled and launched through CuPy.

| module | job |
| --- | --- |
| `backend` | the backend, assembled from the families below |
| `kmeans/`, `labels`, `minibatch`, `moments/`, `pairs/` | the families of kernels |
| `rows` | rows on the device, and the deciding distance (rows.cuh) |
| `upload` | host rows to the device, through pinned buffers |
| `program` | compiling a `.cu` file with NVRTC, and launching its kernels |
| `card` | finding a GPU, and saying why one failed |
| `variants` | small sizes that run the same compiled code as a job, for the self-check |

hardware.cuh has all of the inline PTX. A struct that a kernel takes is built by `program.record`,
with its fields in the same order. Importing these modules does not import CuPy.
"""
