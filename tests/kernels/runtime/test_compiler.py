"""The disk cache from end to end, with small kernels in a copy of the package."""

import ast
import multiprocessing
import os
import re
import shutil
import sys
from concurrent.futures import ProcessPoolExecutor
from importlib import import_module
from pathlib import Path

import numba
import numpy as np
import pytest

import fastcluster_engine
from fastcluster_engine import KMeans
from fastcluster_engine.kernels.runtime import numba_names
from tests.kernels.runtime.scripts import python

pytestmark = [
    pytest.mark.skipif(not hasattr(os, "fork"), reason="needs fork"),
    pytest.mark.filterwarnings("ignore:.*fork:DeprecationWarning"),
]

TOY = """
from typing import NamedTuple
from fastcluster_engine.kernels.runtime.jit import by_type, kernel
from fastcluster_engine.kernels.protocol.factor import FACTOR
from fastcluster_engine.kernels.twin import Pair as Twin

class Pair(NamedTuple):
    a: int
    b: float

choose = by_type({Pair: lambda pair: pair.a, Twin: lambda pair: -pair.a})

@kernel
def chosen(pair):
    return choose(pair)

@kernel
def scaled(x):
    return x * FACTOR

def adder(amount):
    return kernel(lambda x: x + amount)

add_one, add_two = adder(1), adder(2)

@kernel
def linked(x):
    return add_one(x), add_two(x)
"""
TWIN = "from typing import NamedTuple\nclass Pair(NamedTuple):\n    a: int\n    c: float\n"


class Copy:
    def __init__(self, root):
        self.root, kernels = root, root / "fastcluster_engine" / "kernels"
        self.factor, self.cache = kernels / "protocol" / "factor.py", root / "cache"
        home, skipped = Path(fastcluster_engine.__file__).parent, shutil.ignore_patterns("__pyc*")
        shutil.copytree(home / "kernels" / "runtime", kernels / "runtime", ignore=skipped)
        for name in "__init__.py", "kernels/__init__.py":
            shutil.copy(home / name, kernels.parent / name)
        self.factor.parent.mkdir()
        self.factor.write_text("FACTOR = 2")
        (kernels / "toy.py").write_text(TOY)
        (kernels / "twin.py").write_text(TWIN)

    def run(self, expression, before="", **variables):
        """An expression's value in a new process, and how many of the kernels that compiled."""
        variables = {"NUMBA_CACHE_DIR": str(self.cache), **variables}
        with ProcessPoolExecutor(1, multiprocessing.get_context("fork")) as child:
            return child.submit(evaluate, self, expression, before, variables).result()

    def entries(self):
        return sorted(path for path in self.cache.rglob("*") if path.is_file())


def evaluate(copy, expression, before, variables):
    os.environ.update(variables)
    numba.config.reload_config()
    sys.path.insert(0, str(copy.root))
    sys.dont_write_bytecode = False
    for name in [name for name in sys.modules if name.startswith("fastcluster_engine")]:
        del sys.modules[name]
    import_module("fastcluster_engine")
    exec(before, names := {"copy": copy, "np": np, "shutil": shutil})
    names |= vars(import_module("fastcluster_engine.kernels.toy"))
    value = eval(expression, names)
    return value, sum(len(names[name].stats.cache_misses) for name in ("chosen", "scaled"))


@pytest.fixture(scope="module", autouse=True)
def _warm_compiler():
    numba.njit(lambda: 0)()


@pytest.fixture
def copy(tmp_path):
    return Copy(tmp_path)


def test_entries_that_change_places_or_are_cut_are_compiled_again(copy):
    both = "scaled(np.float32(1.5)), scaled(2**60 + 1)"
    assert [copy.run(both), copy.run(both)] == [((3, 2**61 + 2), 2), ((3, 2**61 + 2), 0)]
    first, second = copy.entries()
    one, other = first.read_bytes(), second.read_bytes()
    for damaged in (other, one), (b"", other[:-50] + bytes(50)):
        first.write_bytes(damaged[0])
        second.write_bytes(damaged[1])
        assert [copy.run(both), copy.run(both)] == [((3, 2**61 + 2), 2), ((3, 2**61 + 2), 0)]


def test_two_processes_fill_a_cold_cache_at_once_although_renames_are_slow(copy):
    slow = """import os, time
os.replace = lambda *paths, now=os.replace: [time.sleep(0.2), now(*paths)]"""
    single, double = "scaled(np.float32(1.5))", "scaled(0.1)"
    variables = {"NUMBA_CACHE_DIR": str(copy.cache)}
    with multiprocessing.get_context("fork").Pool(2, maxtasksperchild=1) as children:
        children.starmap(evaluate, [(copy, each, slow, variables) for each in (single, double)])
    assert copy.run(f"{single}, {double}") == ((3, 0.2), 0)


def test_twins_that_were_compiled_in_different_processes_stay_apart(copy):
    pair, twin = "chosen(Pair(1, 0.0))", "chosen(Twin(1, 0.0))"
    assert [copy.run(pair), copy.run(twin)] == [(1, 1), (-1, 1)]
    assert copy.run(f"{pair}, {twin}") == ((1, -1), 0)
    assert [copy.run("add_one(0)")[0], copy.run("add_two(0)")[0]] == [1, 2]
    assert len(copy.entries()) == 4
    assert copy.run("linked(0)")[0] == (1, 2)


def test_no_two_named_tuples_of_the_kernels_have_one_name_and_the_same_fields():
    """Numba's dispatch, and so `spin_scheduler`, would take one for the other."""
    classes = [
        (node.name, *(line.target.id for line in node.body if isinstance(line, ast.AnnAssign)))
        for path in Path(fastcluster_engine.kernels.__file__).parent.rglob("*.py")
        if "NamedTuple)" in (text := path.read_text())
        for node in ast.parse(text).body
        if isinstance(node, ast.ClassDef) and "NamedTuple" in map(ast.unparse, node.bases)
    ]
    assert len(set(classes)) == len(classes) > 0


def test_an_edit_in_another_folder_is_compiled(copy):
    assert copy.run("scaled(1)") == (2, 1)
    copy.factor.write_text("FACTOR = 30")
    assert copy.run("scaled(1)") == (30, 1)
    copy.factor.write_text("FACTOR = 2")
    assert copy.run("scaled(1)") == (2, 0)


def test_an_edit_after_a_modules_import_neither_reaches_that_process_nor_misleads_the_next(copy):
    assert copy.run("copy.factor.write_text('FACTOR = 30') and scaled(1)")[0] == 2
    assert copy.run("scaled(1)")[0] == 30


def test_an_edit_before_a_modules_import_is_not_stored_as_the_old_version(copy):
    assert copy.run("scaled(1)") == (2, 1)
    edit = """from fastcluster_engine.kernels.runtime import sources
sources.digest(), copy.factor.write_text('FACTOR = 30')"""
    assert copy.run("scaled(1), scaled(1.0)", edit)[0] == (30, 30)
    copy.factor.write_text("FACTOR = 2")
    assert copy.run("scaled(1), scaled(1.0)") == ((2, 2), 1)


def test_stale_bytecode_is_not_stored_as_the_new_version(copy):
    copy.run("0")
    written = copy.factor.stat().st_mtime
    copy.factor.write_text("FACTOR = 3")
    os.utime(copy.factor, (written, written))
    assert copy.run("scaled(1)")[0] == 2  # Python itself is fooled.
    os.utime(copy.factor, (written + 5, written + 5))
    assert copy.run("scaled(1)")[0] == 3


@pytest.mark.parametrize(
    "setting", [{"NUMBA_BOUNDSCHECK": "1"}, {"NUMBA_OPT": "1"}, {"NUMBA_CPU_NAME": "generic"}]
)
def test_a_setting_that_changes_code_has_entries_of_its_own(copy, setting):
    compiled = [copy.run("scaled(1)", **each)[1] for each in ({}, setting, {}, setting)]
    assert compiled == [1, 1, 0, 0]


def test_a_cache_that_is_removed_or_blocked_meanwhile_stops_nothing(copy):
    removed = "scaled(1), shutil.rmtree(copy.cache), scaled(1.0)"
    assert (copy.run(removed)[0], len(copy.entries())) == ((2, None, 2), 1)
    blocked = "scaled(1.0), shutil.rmtree(copy.cache), copy.cache.touch(), scaled(1)"
    assert copy.run(blocked) == ((2, None, None, 2), 1)


@pytest.mark.parametrize("named", [True, False], ids=["NUMBA_CACHE_DIR", "beside the package"])
def test_a_read_only_cache_is_used_and_what_it_lacks_is_kept_elsewhere(copy, named):
    places = {"NUMBA_CACHE_DIR": str(copy.cache) * named, "XDG_CACHE_HOME": str(copy.root / "own")}
    first = str(copy.cache if named else copy.root / "fastcluster_engine")
    # Root can write to any folder, so this fails the trial write by which Numba chooses one.
    read_only = f"""if True:
        import tempfile
        real = tempfile.TemporaryFile
        tempfile.TemporaryFile = lambda dir: real(dir=dir + "/absent" * dir.startswith({first!r}))
    """
    assert copy.run("scaled(1)", **places) == (2, 1)
    before = sorted(Path(first).rglob("fastcluster-engine-*/*"))
    assert copy.run("scaled(1), scaled(1.0)", read_only, **places) == ((2, 2), 1)
    assert copy.run("scaled(1), scaled(1.0)", read_only, **places) == ((2, 2), 0)
    assert sorted(Path(first).rglob("fastcluster-engine-*/*")) == before != []


def test_a_named_cache_serves_the_same_source_at_another_path(copy, tmp_path_factory):
    assert copy.run("scaled(1)") == (2, 1)
    moved = Copy(tmp_path_factory.mktemp("moved"))
    assert moved.run("scaled(1)", NUMBA_CACHE_DIR=str(copy.cache)) == (2, 0)


def test_kernels_are_compiled_although_the_users_own_are_not(copy):
    expression = "chosen(Twin(1, 0.0)), type(__import__('numba').njit(lambda: 0)).__name__"
    assert copy.run(expression, NUMBA_DISABLE_JIT="1") == ((-1, "function"), 1)


def without(name):
    """Code that deletes a name that Numba itself no longer needs, and keeps warnings in `said`."""
    return f"""import numba.core.ccallback, warnings
del numba.core.{name}
said = []
warnings.simplefilter("always", RuntimeWarning)
warnings.showwarning = lambda message, *_: said.append(str(message))
"""


@pytest.mark.parametrize(
    ("name", "consequence", "compiled_again"),
    [
        ("caching.CompileResultCacheImpl", "again in each process", 1),
        ("typed_passes.NativeLowering", "more slowly", 0),
    ],
)
def test_a_numba_that_lacks_a_name_costs_time_and_a_warning(
    copy, name, consequence, compiled_again
):
    for expected in 1, compiled_again:
        (value, (warning,)), compiled = copy.run("chosen(Twin(1, 0.0)), said", without(name))
        assert (value, compiled) == (-1, expected)
        assert re.search(f"Numba {numba.__version__} lacks .*{name}.*{consequence}", warning)


def test_a_numba_that_lacks_an_essential_name_is_refused_with_advice(copy):
    with pytest.raises(ImportError, match=r"lacks numba.core.ccallback.CFunc.*Install a Numba"):
        copy.run("0", without("ccallback.CFunc"))


def test_the_installed_numba_lacks_no_name():
    assert (numba_names.CAN_CACHE, numba_names.HAS_PIPELINE) == (True, True)


@pytest.mark.long
def test_numbas_own_pipeline_compiles_k_means_to_the_same_bits(tmp_path):
    code = without("typed_passes.NativeLowering")
    code += "from tests.test_bits import CASES, fit\n"
    code += "print({fit(*case[1:-1], 'cpu') == case[-1] for case in CASES.values()}, len(said))"
    assert python(code, NUMBA_CACHE_DIR=str(tmp_path)) == "{True} 1"


def test_a_later_process_compiles_nothing_and_fits_with_the_jit_disabled():
    X = np.random.default_rng(0).standard_normal((300, 3))
    fits = [KMeans(3, random_state=0, backend=name).fit(X) for name in ("reference", "cpu")]
    code = """
        import numpy as np
        from numba.core import event
        from fastcluster_engine import KMeans

        X = np.random.default_rng(0).standard_normal((300, 3))
        with event.install_recorder("numba:run_pass") as passes:
            for name in "reference", "cpu":
                print(KMeans(3, random_state=0, backend=name).fit(X).inertia_)
        print(len(passes.buffer))
    """
    assert python(code, NUMBA_DISABLE_JIT="1").split() == [*(str(f.inertia_) for f in fits), "0"]
