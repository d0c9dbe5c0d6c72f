"""The two columns of --metric haversine: which is which, and whether they hold degrees."""

import logging
import re
from dataclasses import replace

import numpy as np

from fastcluster_engine.cli import columns, rows
from fastcluster_engine.cli.columns import Selection
from fastcluster_engine.cli.dataset import Dataset
from fastcluster_engine.cli.options import Options
from fastcluster_engine.cli.tables.table import Table, listed
from fastcluster_engine.persistence.preprocessing import first_off_earth

log = logging.getLogger(__name__)

_LATITUDE, _LONGITUDE = r"(.* )?lat(itude)?\d*( .*)?", r"(.* )?(lon|lng|long|longitude)\d*( .*)?"


def select(table: Table, options: Options, reserved: dict[str, str]) -> Selection:
    """The latitude and then the longitude: the only columns so named, or else the only two."""
    changing = {
        "--categorical": options.categorical,
        "--log": options.log,
        "--pca": options.pca,
        "--missing median": options.missing == "median",
    }
    for option in filter(changing.get, changing):
        raise ValueError(
            f"{option} cannot go with --metric haversine, which takes places as given."
        )
    if options.standardize:
        log.warning("--standardize has no effect with --metric haversine.")
    barred = {*columns.named_columns(table, options.exclude, "--exclude"), *reserved}
    names = [name for name in table.names if name not in barred]
    named = _matching(names, _LATITUDE), _matching(names, _LONGITUDE)
    if by_name := not options.columns and list(map(len, named)) == [1, 1]:
        options = replace(options, columns=[*named[0], *named[1]])
    selection = columns.select(table, options, reserved)
    if len(pair := selection.features) != 2:
        raise ValueError(
            f"--metric haversine needs two columns, not {listed(pair)}: pass --columns "
            "LATITUDE,LONGITUDE."
        )
    north, east = _matching(pair, f"{_LATITUDE}|y"), _matching(pair, f"{_LONGITUDE}|x")
    if len(north) == 2 or len(east) == 2:
        raise ValueError(f"{listed(pair)} are not a latitude and a longitude: see --columns.")
    if not (north or east):
        log.info("took column %r as the latitude, and %r as the longitude.", *pair)
    pair = sorted(pair, key=lambda name: (name in east) - (name in north))
    spare = {"not in --columns": "not a coordinate"} if by_name else {}
    left_out = {name: spare.get(why, why) for name, why in selection.left_out.items()}
    return replace(selection, features=pair, left_out=left_out, optional=[])


def _matching(names: list[str], pattern: str) -> list[str]:
    return [name for name in names if re.fullmatch(pattern, columns.words_of(name))]


def checked(data: Dataset) -> Dataset:
    """`data`, unless it should hold degrees and cannot."""
    if not data.recipe.degrees:
        return data
    small = True
    for span, block in rows.blocks(data.raw):
        if fault := first_off_earth(block, data.recipe.columns):
            raise ValueError(
                f"{data.locate(span.start + fault[0])} has {fault[1]}: --metric haversine takes "
                "degrees, with the latitude first unless the columns' names say otherwise."
            )
        small = small and bool((abs(block) <= [np.pi / 2, 2 * np.pi]).all())
    if small:
        log.warning("every place is near 0, 0: if these are radians, convert them to degrees.")
    return data
