"""What every compiled function stands on. Nothing here knows of clustering.

Compiling:
    jit             the decorators: `kernel`, `device_function`, `inlined`, `jitable`
    compiler        running Numba, and the disk cache's keys
    pipeline        compiling in less time than Numba's own pipeline
    numba_names     the private names of Numba that those two use, and what happens without one
    sources, store  the digest of the package's source, and the cache's files
    target          the processor's features, and the tile shapes that follow from them

Writing a kernel:
    simd            vector instructions
    loads           vector loads of users' values, of any type and layout
    atomics         atomic operations and spin locks
    arena           scratch memory, since kernels do not allocate
    emit            `instruction`, with which those four are written in LLVM IR

Threads:
    parallel        `parallel_for`, `parallel_reduce` and `parallel_map`, the ways to use them
    pool            cutting work into spans, and running Python tasks
    spin_scheduler  running compiled tasks without the GIL
    progress        telling a listener how far a job has got
    workers         thread pools that survive `fork` and shutdown

Sharing the user's process:
    blas, limits    calling BLAS within `n_threads` and threadpoolctl's limits
    forking         making `fork` wait until the child could use the engine
"""
