"""The options that the commands share, each declared once."""

import inspect
import re
from collections.abc import Callable, Collection
from dataclasses import dataclass, fields
from functools import wraps
from pathlib import Path
from typing import Annotated, Any, Literal, get_origin

import typer

from fastcluster_engine.memory import total_memory

_FEATURES, _FIT, _OUTPUT, _TEXT = "Features", "Fit", "Output", "Reading text and sheets"
_MEMORY_BYTES = int(min(2**31, total_memory() / 4))
"""Beyond this, rows are streamed."""
USAGE_ERROR: Any = [c for c in typer.BadParameter.__mro__ if hasattr(c, "format_message")][-1]
"""The base of what Typer raises for a bad command line. Its name differs between releases."""


def _option(panel: str, text: str, *names: str, **settings: Any) -> Any:
    return typer.Option(*names, help=text, rich_help_panel=panel, **settings)


def flag(text: str, *names: str, panel: str | None = None, **settings: Any) -> Any:
    """An option that takes no value, and so shows none in the help."""
    return typer.Option(*names, help=text, rich_help_panel=panel, metavar=" ", **settings)


def _names(panel: str, text: str, metavar: str = "A,B") -> Any:
    return _option(panel, text, metavar=metavar)


def _file(text: str, *names: str, panel: str = _OUTPUT) -> Any:
    return _option(panel, text, *names, metavar="FILE")


def _size(text: str | int) -> int:
    if not (match := re.fullmatch(r"(\d+\.?\d*) ?(?:([KMGT])I?)?B?", str(text).upper())):
        raise typer.BadParameter(f"{text!r} is not a size such as 500M or 8G.")
    return int(float(match[1]) * 1024 ** " KMGT".index(match[2] or " "))


def _separator(text: str) -> str:
    if len(text := "\t" if text in ("tab", r"\t") else text) != 1 or not text.isascii():
        raise typer.BadParameter(f"{text!r} is neither one character nor 'tab'.")
    return text


def _encoding(name: str) -> str:
    try:
        "".encode(name)
    except LookupError:
        raise typer.BadParameter(f"there is no encoding named {name!r}.") from None
    return name


@dataclass(frozen=True)
class Options:
    """Each annotated field is an option of the same name."""

    columns: Annotated[
        list[str] | None, _names(_FEATURES, "The columns to use. By default, all of the numbers.")
    ] = None
    exclude: Annotated[list[str] | None, _names(_FEATURES, "Columns to leave out.")] = None
    categorical: Annotated[
        list[str] | None, _names(_FEATURES, "Columns to use as a 0 or 1 for each of their values.")
    ] = None
    missing: Annotated[
        Literal["error", "drop", "median"] | None,
        _option(_FEATURES, "For an empty cell: stop (the default), drop its row, or fill it in."),
    ] = None
    log: Annotated[
        list[str] | None,
        _names(_FEATURES, "Columns to take the logarithm of; auto finds skewed ones.", "A,B|auto"),
    ] = None
    standardize: Annotated[
        bool | None,
        flag(
            "Scale each column to mean 0 and variance 1. By default, where a few would dominate.",
            "--standardize/--no-standardize",
            panel=_FEATURES,
        ),
    ] = None
    any_scale: Annotated[
        bool,
        flag("Take a column that is unlike the saved model's.", "--any-scale", panel=_FEATURES),
    ] = False
    pca: Annotated[
        int | None,
        _option(_FEATURES, "Project on the first N principal components.", metavar="N", min=1),
    ] = None

    max_iter: Annotated[
        int | None, _option(_FIT, "The most iterations for each start.", metavar="N", min=1)
    ] = None
    tol: Annotated[
        float | None, _option(_FIT, "Stop once an iteration changes less.", metavar="T", min=0)
    ] = None
    n_init: Annotated[
        int | None,
        _option(_FIT, "Start N times, and keep the best.", metavar="N", min=1, max=10**6),
    ] = None
    init: Annotated[
        Path | None,
        _file(
            "Resume from this saved model. For a large k, kmeans takes hierarchical.", panel=_FIT
        ),
    ] = None
    fit_sample: Annotated[
        int | None,
        _option(
            _FIT,
            "Fit on N random rows, then label all.",
            *("--fit-sample", "--max-samples"),
            metavar="N",
            min=1,
        ),
    ] = None
    seed: Annotated[int, _option(_FIT, "Seeds every random choice.", metavar="N", min=0)] = 0
    backend: Annotated[
        str, _option(_FIT, "auto, cpu, cuda, cuda:N or reference.", metavar="NAME")
    ] = "auto"
    threads: Annotated[
        int | None, _option(_FIT, "By default, one for each core.", metavar="N", min=1)
    ] = None
    memory: Annotated[
        int,
        _option(
            _FIT,
            "Stream rows that take more than this. By default, 2G at most.",
            metavar="SIZE",
            parser=_size,
            show_default=False,
        ),
    ] = _MEMORY_BYTES

    output: Annotated[
        Path | None,
        _file(
            "The result for each row: .csv, .tsv, .xlsx, .parquet, .npy, or - for CSV.",
            *("-o", "--output"),
        ),
    ] = None
    keep: Annotated[
        list[str] | None, _names(_OUTPUT, "Columns to copy. By default, the ids.", "A,B|all")
    ] = None
    centers: Annotated[Path | None, _file("The centres, in the columns' own units.")] = None
    truth: Annotated[
        str | None, _option(_OUTPUT, "Known classes to score against.", metavar="COLUMN")
    ] = None
    report: Annotated[Path | None, _file("A self-contained HTML report.")] = None
    save: Annotated[Path | None, _file("The model, also written as a long fit goes.")] = None
    json: Annotated[bool, flag("Print the summary as JSON.", "--json", panel=_OUTPUT)] = False
    quiet: Annotated[
        bool, flag("Print only warnings, errors and --json.", "--quiet", "-q", panel=_OUTPUT)
    ] = False

    sheet: Annotated[
        str | None, _option(_TEXT, "The sheet of an .xlsx workbook.", metavar="NAME")
    ] = None
    separator: Annotated[
        str | None, _option(_TEXT, "One character, or 'tab'.", metavar="CHAR", parser=_separator)
    ] = None
    decimal: Annotated[Literal["point", "comma"] | None, _option(_TEXT, "The decimal mark.")] = None
    header: Annotated[
        bool | None,
        flag("Whether the first line names the columns.", "--header/--no-header", panel=_TEXT),
    ] = None
    skip_rows: Annotated[
        int, _option(_TEXT, "Lines to pass over first.", metavar="N", min=0, show_default=False)
    ] = 0
    encoding: Annotated[
        str, _option(_TEXT, "Such as cp1252 or utf-16.", metavar="NAME", parser=_encoding)
    ] = "utf-8"

    in_units: str | None = None
    """A command's own option whose meaning would change if the columns were standardised."""


Command = Callable[..., None]


def shared(without: Collection[str] = ()) -> Callable[[Command], Command]:
    """Give a command the shared options, but for these, as its parameter `options`."""
    offered = [
        field
        for field in fields(Options)
        if get_origin(field.type) is Annotated and field.name not in without
    ]

    def decorate(command: Command) -> Command:
        @wraps(command)
        def gathering(**given: Any) -> None:
            options = Options(**{field.name: given.pop(field.name) for field in offered})
            command(options=options, **given)

        own = [p for p in inspect.signature(command).parameters.values() if p.name != "options"]
        added = [
            inspect.Parameter(
                field.name,
                inspect.Parameter.KEYWORD_ONLY,
                default=field.default,
                annotation=field.type,
            )
            for field in offered
        ]
        vars(gathering)["__signature__"] = inspect.Signature([*own, *added])
        gathering.__annotations__ = {p.name: p.annotation for p in (*own, *added)}
        return gathering

    return decorate
