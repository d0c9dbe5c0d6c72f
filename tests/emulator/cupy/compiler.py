"""CUDA C++ compiled by g++, against the shim and the machine in this folder."""

import ctypes
import hashlib
import itertools
import os
import re
import subprocess
import tempfile
from functools import cache
from pathlib import Path

_HERE = Path(__file__).parent
_COMMON = ("-std=c++17", "-fPIC", "-march=native", "-fcf-protection=none", "-fno-exceptions", "-w")
_KERNELS = (
    *("-O1", "-fexpensive-optimizations", "-ffp-contract=fast", "-fno-math-errno"),
    *("-fno-strict-aliasing", "-fvisibility-inlines-hidden", "-fno-gnu-unique"),
    *("-fsanitize=thread,alignment,bounds", "-fno-sanitize-recover=alignment,bounds"),
    "--param=tsan-instrument-func-entry-exit=0",
)
_NESTED = r"(?:[^()]|\((?:[^()]|\((?:[^()]|\([^()]*\))*\))*\))*"
_KERNEL = re.compile(rf"__global__\s+void\s+(?:__launch_bounds__\(({_NESTED})\)\s*)?(\w+)\s*\(")
_ASM = re.compile(rf'\basm\s*(?:volatile\s*)?\(\s*((?:"[^"]*"\s*)+)({_NESTED})\)\s*;')
_OPERAND = re.compile(rf'"([=+]?)[a-z]"\s*\(({_NESTED})\)')


class CompileException(Exception):
    pass


def _instruction(match, used):
    """An `asm` statement of one instruction, as a call to its namesake in ptx.cpp."""
    name, _, listed = "".join(re.findall(r'"([^"]*)"', match[1])).strip(" ;").partition(" ")
    name, operands = name.replace(".", "_"), _OPERAND.findall(match[2])
    slots, results = [], []
    for place, (register, number) in enumerate(re.findall(r"(%?)(\d+)", listed)):
        written, value = operands[int(number)] if register else ("", number)
        slots.append("0" if written == "=" else f"emu::bits({value})")
        if written and not any(value == earlier for earlier, _ in results):
            results.append((value, place))
    stores = "".join(f"emu::set({value}, slots_[{place}]);" for value, place in results)
    used.add(f'extern "C" void {name}(emu::u64*);')
    lines = "\n" * match[0].count("\n")
    return f"{{ emu::u64 slots_[] = {{{', '.join(slots) or 0}}}; {name}(slots_); {stores} }}{lines}"


def _shared(match, numbers):
    """A `__shared__` declaration, as references into the machine's shared memory."""
    if match[1]:
        kind, name = re.fullmatch(r"(?:__align__\(\d+\))?(.*?)(\w+)\s*\[\]", match[2]).groups()
        return f"{kind}* {name} = ({kind}*)emu_dynamic_shared();"
    holder = f"Shared{next(numbers)}"
    names = re.findall(r"(\w+)\s*(?:,|$)", re.sub(r"\[[^]]*\]|<[^>]*>", "", match[2]))
    references = (f"auto& {name} = emu::shared<{holder}>().{name};" for name in names)
    return f"struct {holder} {{ {match[2]}; }}; {' '.join(references)}"


def _translated(source):
    source, numbers = re.sub(r"//.*", "", source), itertools.count()
    source = re.sub(r"(extern\s+)?__shared__\s+([^;]*);", lambda m: _shared(m, numbers), source)
    exports = (f"EXPORT({name}, {bounds})\n" for bounds, name in _KERNEL.findall(source))
    shim, used = (_HERE / "shim.h").read_text(), set()
    source = _ASM.sub(lambda match: _instruction(match, used), source)
    return f"{shim}{''.join(sorted(used))}\n#line 1\n{source}\n{''.join(exports)}"


@cache
def _processor():
    """What -march=native means here, since a checkout may move between machines."""
    return subprocess.check_output(["g++", "-march=native", "-Q", "--help=target"], text=True)


def _build(source, flags, libraries=()):
    """The path of a shared library, which is built once for each digest of its inputs."""
    digest = hashlib.sha256(repr((source, flags, libraries, _processor())).encode()).hexdigest()
    path = _HERE / "__pycache__" / f"{digest[:24]}.so"
    if not path.exists():
        path.parent.mkdir(exist_ok=True)
        with tempfile.TemporaryDirectory(dir=path.parent) as folder:
            for command in (
                ["g++", *_COMMON, *flags, "-c", "-xc++", "-", "-o", "code.o"],
                ["g++", "-shared", "-Wl,-z,defs,-Bsymbolic", "code.o", *libraries, "-o", "code.so"],
            ):
                done = subprocess.run(
                    command, input=source, cwd=folder, capture_output=True, text=True
                )
                if done.returncode:
                    raise CompileException(done.stderr)
            os.replace(Path(folder, "code.so"), path)
    return str(path)


@cache
def _machine_path():
    source = "".join((_HERE / name).read_text() for name in ("machine.h", "machine.cpp", "ptx.cpp"))
    return _build(source.replace('#include "machine.h"', ""), ("-O2", "-ffp-contract=off"))


@cache
def launcher():
    """`emu_launch`. It keeps the interpreter's lock, so launches never overlap."""
    launch = ctypes.PyDLL(_machine_path()).emu_launch
    launch.restype = ctypes.c_char_p
    launch.argtypes = [ctypes.c_void_p] * 3 + [ctypes.c_size_t, ctypes.c_void_p, ctypes.c_size_t]
    return launch


@cache
def load(source, options, capability):
    """A library with `run_K` and `describe_K` for each kernel K in the source."""
    defines = [option for option in options if option.startswith("-D")]
    flags = (*_KERNELS, *defines, f"-D__CUDA_ARCH__={capability}0")
    return ctypes.PyDLL(_build(_translated(source), flags, (_machine_path(),)))
