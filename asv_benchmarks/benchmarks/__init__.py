"""Time and peak memory from commit to commit: `cd asv_benchmarks && asv run`."""
