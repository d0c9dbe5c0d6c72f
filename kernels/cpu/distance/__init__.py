"""The distance core: exact search at the speed of low-precision arithmetic.

A *tile* of query rows meets packed points a *panel* at a time. A *screen* scores each pair under a
proven error bound. A *reducer* keeps the pairs that the bound cannot rule out, and the *recheck*
settles those by the deciding distance in float64.

    rows --shift_scale--> tile ---+
                                  +-- microkernels --> scores --> reducer --> exact_sqdist
    points --layout--> screen ----+

Packing
    shift_scale     the origin and scale in which float32 suits the rows
    layout          the order of the points, in groups that a search may skip
    tile            the queries, one in each vector lane
    ahead           fetching the next tile's rows while this one is scored
    band            how many tiles meet how many points at a time, for the cache
    partition       a quick k-means that sorts many points and queries into cells
    cells           skipping cells by the triangle inequality
    quantised_rows  tiles saved as int8 or int16, for a later pass
Screens
    screen_f32      float32, and the error bound that the others build on
    screen_i16, screen_i8
    screens         one interface to the three, and their costs
    microkernels    a tile times a panel, in registers
Reducers of bounds
    argmin          the nearest point, for k-means; argmin_scratch has its working memory
    top_k           the k nearest; top_k_points packs its points, and knn chooses its screen
    radius          the points within each row's own limit, for seeding
    join            all pairs within one limit, in batches
Reducers of distances, which `measure` gives them from the same micro-kernels
    top_k_direct    the k nearest, where no screen serves
    store           the matrix of distances
    sum_by_label    the silhouette's means; silhouette_pruning spares it far clusters
    sum_by_group    the matrix of average and complete linkage
Without tiles or packing
    flat            a fitted model's answers for a few rows; flat_microkernel has its arithmetic

`family` makes the reducers members of the backend.
"""
