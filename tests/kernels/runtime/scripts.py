"""Running a script in a process of its own."""

import os
import subprocess
import sys
from textwrap import dedent


def python(code, *arguments, cwd=None, **variables):
    """What the script prints. It must succeed, and say nothing on standard error."""
    done = subprocess.run(
        [sys.executable, "-W", "ignore::DeprecationWarning", "-c", dedent(code), *arguments],
        env=os.environ | variables,
        cwd=cwd,
        capture_output=True,
        text=True,
        timeout=600,
    )
    assert (done.returncode, done.stderr) == (0, "")
    return done.stdout.strip()
