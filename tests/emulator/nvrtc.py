"""NVIDIA's compiler, called as CuPy calls it. It needs neither a GPU nor a driver."""

import ctypes
import re
from dataclasses import dataclass
from functools import cache
from importlib.metadata import files


@dataclass(frozen=True)
class Resources:
    """What the assembler reports of one kernel."""

    registers: int
    spilled: int
    stack: int


@cache
def _library():
    found = {file.name: str(file.locate()) for file in files("nvidia-cuda-nvrtc")}
    # It opens its built-ins by name, which works once they are loaded.
    ctypes.CDLL(next(path for name, path in found.items() if "builtins.so" in name))
    return ctypes.CDLL(next(path for name, path in found.items() if "libnvrtc.so" in name))


def _text(program, what):
    size = ctypes.c_size_t()
    getattr(_library(), f"nvrtcGet{what}Size")(program, ctypes.byref(size))
    text = ctypes.create_string_buffer(size.value)
    getattr(_library(), f"nvrtcGet{what}")(program, text)
    return text.value.decode()


@cache
def compile_source(source, options, capability):
    """The PTX, and each kernel's `Resources`. Raises SyntaxError for an error or a warning."""
    nvrtc, program = _library(), ctypes.c_void_p()
    nvrtc.nvrtcCreateProgram(ctypes.byref(program), source.encode(), b"kernel.cu", 0, None, None)
    added = ("-ftz=true", "--device-as-default-execution-space", "--ptxas-options=-v", "-no-cache")
    flags = [flag.encode() for flag in (*options, *added, f"-arch=sm_{capability}")]
    failed = nvrtc.nvrtcCompileProgram(program, len(flags), (ctypes.c_char_p * len(flags))(*flags))
    log, ptx = _text(program, "ProgramLog"), "" if failed else _text(program, "PTX")
    nvrtc.nvrtcDestroyProgram(ctypes.byref(program))
    if failed or re.search(r"warning #(?!177)", log):  # 177: a shared header's unused name.
        raise SyntaxError(log)
    report = r"entry function '(\w+)'.*?(\d+) bytes stack frame, (\d+) bytes spill.*?Used (\d+) reg"
    return ptx, {
        name: Resources(int(registers), int(spilled), int(stack))
        for name, stack, spilled, registers in re.findall(report, log, re.DOTALL)
    }
