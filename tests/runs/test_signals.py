import concurrent.futures
import signal

import pytest

from autoformer_jax.runs.procedure import StopRequests
from autoformer_jax.training.hosts import Hosts
from autoformer_jax.training.sharding import DeviceMesh


def test_a_second_ctrl_c_does_not_wait_and_a_second_sigterm_does():
    with StopRequests(Hosts(DeviceMesh.of())) as stop:
        assert not stop.requested()
        for number in (signal.SIGTERM, signal.SIGTERM, signal.SIGINT):
            signal.raise_signal(number)
        assert stop.requested()
        with pytest.raises(KeyboardInterrupt):
            signal.raise_signal(signal.SIGINT)


def test_another_thread_trains_without_handlers():
    def enter():
        with StopRequests(Hosts(DeviceMesh.of())):
            return signal.getsignal(signal.SIGTERM)

    with concurrent.futures.ThreadPoolExecutor() as pool:
        assert pool.submit(enter).result() == signal.getsignal(signal.SIGTERM)
