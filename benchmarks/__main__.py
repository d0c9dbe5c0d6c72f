"""Run the races, and print a Markdown table for each."""

import argparse
import importlib
import pkgutil
import statistics

from benchmarks import races
from benchmarks.timing import HEADER


def main() -> None:
    names = [module.name for module in pkgutil.iter_modules(races.__path__)]
    parser = argparse.ArgumentParser(prog="python -m benchmarks", description=__doc__)
    parser.add_argument("races", nargs="*", metavar="RACE[:JOB,JOB]", help=", ".join(names))
    for wanted in parser.parse_args().races or names:
        name, _, chosen = wanted.partition(":")
        if name not in names:
            parser.error(f"there is no race named {name!r}")
        jobs = importlib.import_module(f"{races.__name__}.{name}").JOBS
        print(f"\n## {name}\n\n{HEADER}")
        ratios = []
        for job in chosen.split(",") if chosen else jobs:
            if (row := jobs[job]()) is not None:
                print(row, flush=True)
                ratios.append(row.ratio)
        print(
            f"\nGeometric mean: {statistics.geometric_mean(ratios):.1f}x" if ratios else "Skipped."
        )


if __name__ == "__main__":
    main()
