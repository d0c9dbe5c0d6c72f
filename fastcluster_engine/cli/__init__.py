"""The `fastcluster-engine` command. Nothing heavy is imported until a command needs it."""

import gc
import signal
import sys


def main() -> None:
    """Run the command in `sys.argv`, and exit with its status."""
    gc.disable()  # Imports make a million lasting objects, and no garbage to speak of.
    from fastcluster_engine.cli.app import run

    signal.signal(signal.SIGTERM, signal.default_int_handler)  # So that a fit saves its model.
    status = run(sys.argv[1:])
    gc.freeze()  # Or the interpreter would search them all again as it exits.
    sys.exit(status)
