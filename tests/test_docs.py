"""The documentation's examples run as they stand, and its links lead somewhere."""

import doctest
import inspect
import re
import shlex
import sys
from pathlib import Path

import pytest

import fastcluster_engine
from fastcluster_engine.cli.app import run

ROOT = Path(__file__).parents[1]
PAGES = sorted([*ROOT.glob("*.md"), *ROOT.glob("docs/*.md")])
EXAMPLE = re.compile(r"^```(python|console)\n(.*?)^```", re.M | re.S)
PUBLIC = {name: getattr(fastcluster_engine, name) for name in fastcluster_engine.__all__}
PUBLIC |= {name: getattr(PUBLIC["metrics"], name) for name in PUBLIC["metrics"].__all__}


@pytest.mark.parametrize(
    "page", [p for p in PAGES if EXAMPLE.search(p.read_text())], ids=lambda p: p.name
)
def test_a_pages_examples_run_in_order(page, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("MPLBACKEND", "Agg")
    names = {"__name__": "example"}
    for kind, text in EXAMPLE.findall(page.read_text()):
        if kind == "python":
            exec(compile(text, page.name, "exec"), names)
        for line in re.findall(r"^\$ (.*)", text, re.M):
            assert run(shlex.split(line)[1:]) == 0


@pytest.mark.parametrize("name", [name for name in PUBLIC if ">>>" in (PUBLIC[name].__doc__ or "")])
def test_a_docstrings_example_gives_what_it_shows(name):
    home = vars(sys.modules[getattr(PUBLIC[name], "__module__", PUBLIC[name].__name__)])
    example = doctest.DocTestParser().get_doctest(PUBLIC[name].__doc__, dict(home), name, None, 0)
    assert doctest.DocTestRunner().run(example).failed == 0


def test_links_lead_to_files_and_headings():
    for page in PAGES:
        for path, heading in re.findall(r"\]\((?!http)([^)#]*)#?([^)]*)\)", page.read_text()):
            target = page.parent / path if path else page
            assert target.exists(), (page.name, path)
            if heading:
                titles = re.findall(r"^#+ (.*)", target.read_text().lower(), re.M)
                assert heading in [re.sub(r"[^\w -]", "", t).replace(" ", "-") for t in titles]


def test_the_reference_lists_every_public_name():
    listed = set(re.findall(r"^   (\w+)$", (ROOT / "docs" / "api.md").read_text(), re.M))
    assert listed == set(PUBLIC) - {"metrics"}


@pytest.mark.parametrize("name", sorted(set(PUBLIC) - {"metrics", "FallbackWarning"}))
def test_a_docstring_describes_every_parameter(name):
    section = re.search(
        r"^Parameters\n-+\n(.*?)(\n\n|\Z)", inspect.getdoc(PUBLIC[name]), re.M | re.S
    )
    entries = re.findall(r"^([\w*][\w*, ]*).*\n    \S", section[1] if section else "", re.M)
    described = set(re.findall(r"\w+", " ".join(entries)))
    assert described == set(inspect.signature(PUBLIC[name]).parameters)
