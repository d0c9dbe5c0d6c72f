"""The `fastcluster-engine` command. Nothing heavy is imported until a command needs it."""

import gc
import signal
import sys

from fastcluster_engine.cli.startup import make_lean


def main() -> None:
    """Run the command in `sys.argv`, and exit with its status."""
    signal.signal(signal.SIGTERM, signal.default_int_handler)  # So that a fit saves its model.
    make_lean()
    from fastcluster_engine.cli.app import run

    status = run(sys.argv[1:])
    gc.freeze()  # Or the interpreter would search every object again as it exits.
    sys.exit(status)
