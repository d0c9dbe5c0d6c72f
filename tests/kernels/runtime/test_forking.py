import os

import numpy as np
import pytest

from fastcluster_engine import KMeans
from tests.kernels.runtime.scripts import python

pytestmark = pytest.mark.skipif(not hasattr(os, "fork"), reason="needs fork")

# A thread makes the first call. At each of the named functions it dawdles, and the main one forks.
SCRIPT = """
    import faulthandler, gc, os, queue, sys, threading, time
    import numpy as np
    import fastcluster_engine as fe

    def fit():
        X = np.random.default_rng(0).standard_normal((40_000, 6))
        model = fe.KMeans(20, max_iter=5, random_state=0, backend="cpu", n_threads=2)
        return model.fit(X).inertia_

    def watch(frame, event, _):
        place = f"{frame.f_globals.get('__name__')}:{frame.f_code.co_name}"
        if event == "call" and place in places:
            places.remove(place)
            moments.put(place)
            time.sleep(0.05)

    def first_call():
        sys.setprofile(watch)
        try:
            fit()
        finally:
            moments.put(None)

    places, moments, children = set(sys.argv[2:]), queue.SimpleQueue(), []
    threading.Thread(target=first_call).start()
    while moments.get():
        if not (child := os.fork()):
            faulthandler.dump_traceback_later(200, exit=True)
            other = threading.Thread(target=lambda: moments.put(fit()))
            moments = queue.SimpleQueue()
            other.start()
            os._exit(moments.get() != float(sys.argv[1]) or not gc.isenabled())
        children.append(child)
    print(sorted(places), {os.waitpid(child, 0)[1] for child in children})
"""


def test_a_child_forked_during_another_threads_first_call_fits():
    X = np.random.default_rng(0).standard_normal((40_000, 6))
    inertia = KMeans(20, max_iter=5, random_state=0, backend="cpu", n_threads=2).fit(X).inertia_
    places = [
        "sklearn.base:<module>",  # Import locks are held,
        "fastcluster_engine.kernels.cpu.rows.row_reader:make_source",  # a property is unset,
        "numba.core.codegen:unserialize_library",  # the compiler is locked, the collector paused,
        "numba.core.codegen:_object_getbuffer_hook",  # LLVM is locked,
        "fastcluster_engine.kernels.runtime.spin_scheduler:_wake",  # and a pass is beginning.
    ]
    assert python(SCRIPT, repr(float(inertia)), *places) == "[] {0}"


def test_a_fork_does_not_wait_for_an_import_that_is_not_the_engines(tmp_path):
    (tmp_path / "server.py").write_text("import __main__\n__main__.serve()")
    code = """
        import os, threading
        import fastcluster_engine

        serving, forked = threading.Event(), threading.Event()

        def serve():
            serving.set()
            print(forked.wait(100))

        threading.Thread(target=__import__, args=["server"]).start()
        serving.wait()
        if not os.fork():
            os._exit(0)
        forked.set()
    """
    path = os.pathsep.join([str(tmp_path), os.environ.get("PYTHONPATH", "")])
    assert python(code, PYTHONPATH=path) == "True"


def test_a_fork_during_another_threads_calls_of_blas_hangs_neither_process():
    code = """
        import os, threading
        import numpy as np
        from threadpoolctl import threadpool_info
        from fastcluster_engine import PCA

        def fit():
            return PCA(backend="reference").fit(X).explained_variance_

        def fits():
            while not over.is_set():
                found.append(fit())

        X, over = np.random.default_rng(0).standard_normal((400, 150)), threading.Event()
        found, statuses, limits = [fit()], set(), threadpool_info()
        threading.Thread(target=fits).start()
        for _ in range(6):
            if not (child := os.fork()):
                os._exit(not np.allclose(fit(), found[0]) or threadpool_info() != limits)
            statuses.add(os.waitpid(child, 0)[1])
        over.set()
        print(statuses, np.allclose(found, found[0]), threadpool_info() == limits)
    """
    assert python(code) == "{0} True True"
