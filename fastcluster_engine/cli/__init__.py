"""The `fastcluster-engine` command. Nothing heavy is imported until a command needs it.

A command passes through these in order:
    app, options                      its arguments
    reading                           DATA as a `dataset`, by `tables/`, `columns` and `features`
    commands                          `fitting` (or `graphs`) or loading (`saved`), then `labelling`
    outputs, xlsx                     tables of results
    summary, summary_text, report     the facts of the run, in words, and as HTML with `charts`
    verdict                           how far to trust it, from `valleys` and `refitting`

`rows` hides whether rows are in memory, and `console` shows notes and progress. `coordinates` reads
latitudes and longitudes, and `earth` measures them. `info`, `demo` and `warmup`, with its
`warmup_jobs`, are commands of their own. `categories` describes clusters by unused columns, and
`extremes` finds far values.

A dataset's defaults come from `disguises` (ids and dates stored as numbers), `empty_cells` and
`scaling` (logarithms, and whether to standardise). `preparation` words them for the summary.
"""

import gc
import signal
import sys


def main() -> None:
    """Run the command in `sys.argv`, and exit with its status."""
    signal.signal(signal.SIGTERM, signal.default_int_handler)  # So that a fit saves its model.
    # Imports make many lasting objects. Sparing the collector from searching them, now and at exit,
    # saves a quarter of `kmeans` on a million rows. `app` turns it on again after the imports.
    gc.disable()
    from fastcluster_engine.cli.app import run

    status = run(sys.argv[1:])
    gc.freeze()
    sys.exit(status)
