"""Signals and cancellations in the middle of a kernel."""

import signal
import threading

import numpy as np
import pytest

import plait as pl


def attend(x):
    return pl.scaled_dot_product_attention(x, x, x)


def endless():
    """Attention would take hours over this."""
    return pl.asarray(np.ones((4_000_000, 1), np.float32))


@pytest.fixture
def alarm():
    def start(handler):
        signal.signal(signal.SIGALRM, handler)
        signal.setitimer(signal.ITIMER_REAL, 0.05)

    previous = signal.getsignal(signal.SIGALRM)
    yield start
    signal.setitimer(signal.ITIMER_REAL, 0)
    signal.signal(signal.SIGALRM, previous)


@pytest.mark.parametrize("threads", [1, 3])
def test_a_cancellation_stops_one_kernel(threads):
    function, cancellation, x = pl.jit(attend, threads=threads), pl.Cancellation(), endless()
    for length in (50, 60):
        function(x[:length])
    threading.Timer(0.05, cancellation.cancel).start()
    with cancellation.watch(), pytest.raises(pl.CancelledError):
        function(x)
    np.testing.assert_allclose(function(x[:70]), 1, rtol=1e-6)


def test_a_signal_stops_a_step_before_its_updates_and_its_handler_may_read_the_state(alarm):
    state, seen, x = pl.zeros(100), [], endless()

    @pl.jit
    def step(x):
        state[...] = state + pl.max(attend(x))

    def save_and_stop(*_):
        seen.append(state.tolist())
        raise KeyboardInterrupt

    for length in (50, 60):
        step(x[:length])
    alarm(save_and_stop)
    with pytest.raises(KeyboardInterrupt):
        step(x)
    np.testing.assert_allclose([*seen, state.tolist()], np.full((2, 100), 2), rtol=1e-6)
