"""A pytest plugin that breaks one CUDA file, as the environment variable MUTATION says."""

import json
import os

from fastcluster_engine.kernels.cuda import program

_path, _right, _wrong = json.loads(os.environ["MUTATION"])
_pasted = program._pasted


def _mutated(path, seen):
    text = _pasted(path, seen)
    return text.replace(_right, _wrong) if path == _path else text


program._pasted = _mutated
