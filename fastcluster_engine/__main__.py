"""`python -m fastcluster_engine` is the `fastcluster-engine` command."""

from fastcluster_engine.cli import main

main()
