"""Run the races, and print a Markdown table for each."""

import argparse
import importlib
import pkgutil
import statistics
from pathlib import Path

from benchmarks import chart, races
from benchmarks.timing import HEADER


def main() -> None:
    names = [module.name for module in pkgutil.iter_modules(races.__path__)]
    parser = argparse.ArgumentParser(prog="python -m benchmarks", description=__doc__)
    parser.add_argument("races", nargs="*", metavar="RACE[:JOB,JOB]", help=", ".join(names))
    parser.add_argument("--charts", type=Path, help="a folder for a chart of each whole race")
    arguments = parser.parse_args()
    for wanted in arguments.races or names:
        name, _, chosen = wanted.partition(":")
        if name not in names:
            parser.error(f"there is no race named {name!r}")
        race = importlib.import_module(f"{races.__name__}.{name}")
        print(f"\n## {name}\n\n{HEADER}")
        rows = []
        for job in chosen.split(",") if chosen else race.JOBS:
            if (row := race.JOBS[job]()) is not None:
                print(row, flush=True)
                rows.append(row)
        if large := [row.ratio for row in rows if row.job != "small"]:
            aside = ", without small" * (len(large) < len(rows))
            print(f"\nGeometric mean{aside}: {statistics.geometric_mean(large):.1f}x")
        elif not rows:
            print("\nSkipped: it cannot run here.")
        if rows and arguments.charts and not chosen:
            arguments.charts.mkdir(parents=True, exist_ok=True)
            chart.draw(rows, str(race.__doc__).splitlines()[0], arguments.charts / f"{name}.svg")


if __name__ == "__main__":
    main()
