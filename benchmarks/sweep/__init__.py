"""Look for slow spots: every public call beside its best peer, over awkward shapes and data.

    python -m benchmarks.sweep [--seed N] [WORD ...]

Runs the cases whose names hold any of the words, and prints them from the worst down. With a seed,
the shapes and forms are drawn at random, so that nothing can have been tuned on them.

`kmeans`, `models`, `graphs`, `scores` and `commands` each have `CALLS`, which says how to race a
call and what shapes to draw for it. `shapes` lists the cases.
"""
