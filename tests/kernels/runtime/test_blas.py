import signal
import threading

import numpy as np
import pytest

from fastcluster_engine.kernels.runtime.blas import factorise


@pytest.mark.skipif(not hasattr(signal, "pthread_kill"), reason="needs POSIX signals")
def test_ctrl_c_does_not_wait_for_a_long_factorisation(request):
    usual = signal.signal(signal.SIGINT, signal.default_int_handler)  # A background job ignores it.
    request.addfinalizer(lambda: signal.signal(signal.SIGINT, usual))
    answered, workers = threading.Event(), []

    def factorisation(_):
        workers.append(threading.current_thread())
        signal.pthread_kill(threading.main_thread().ident, signal.SIGINT)
        answered.wait(300)

    large = np.broadcast_to(0.0, (2000, 2000))
    with pytest.raises(KeyboardInterrupt):
        factorise(factorisation, large)
    assert workers[0] is not threading.main_thread()
    answered.set()
    assert factorise(np.sum, large, axis=0).shape == (2000,)
