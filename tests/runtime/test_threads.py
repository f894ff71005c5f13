import os
import signal
import subprocess
import sys
import threading
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

import manyfit as mf
from manyfit.runtime import compiler_options, packing, threads
from tests.checks import assert_close, each_by_numpy, with_ones


@pytest.mark.core
def test_calls_from_several_threads_do_not_mix():
    def fit_own_data(seed):
        x, y = np.random.default_rng(seed).normal(5, size=(2, 1 + 997 * seed, 9))
        for solver in ("auto", "qr"):
            assert_close(mf.fit(x, y, solver=solver).coef, each_by_numpy(with_ones(x), y), 1e-9, 1e-11)

    fit_own_data(0)
    with ThreadPoolExecutor(6) as pool:
        list(pool.map(fit_own_data, range(18)))


@pytest.mark.skipif(os.name != "posix", reason="sends a signal")
@pytest.mark.cpu
def test_ctrl_c_abandons_the_remaining_chunks(monkeypatch, request, rng):
    before = signal.signal(signal.SIGINT, signal.default_int_handler)  # A background job starts with it ignored.
    request.addfinalizer(lambda: signal.signal(signal.SIGINT, before))
    x, y = rng.normal(5, size=(2, 9))
    stored, store = [], packing.Collection.store

    def store_then_interrupt(self, chunk, packs):
        store(self, chunk, packs)
        stored.append(chunk)
        if len(stored) == 3:
            signal.pthread_kill(threading.main_thread().ident, signal.SIGINT)

    monkeypatch.setattr(packing.Collection, "store", store_then_interrupt)
    fits = 100 * threads.cores() * 2**14
    with pytest.raises(KeyboardInterrupt):
        mf.fit(np.broadcast_to([[x], [y]], (2, fits // 2, 9)), y)
    assert sum(chunk.stop - chunk.start for chunk in stored) < fits // 4
    assert_close(mf.fit(x, y).coef, each_by_numpy(with_ones(x), y))


def test_an_error_on_a_helper_thread_reaches_the_caller():
    helper_began = threading.Event()

    def work(item):
        if threading.current_thread() is threading.main_thread():
            helper_began.wait(60)
        else:
            helper_began.set()
            raise OSError("unreadable")

    with pytest.raises(OSError, match="unreadable"):
        threads.for_each(range(1, 9), work, threads=2)


FORKING = """
import multiprocessing, sys, manyfit as mf

def slope(_):
    return float(mf.fit(range(4), [1, 3, 2, 6]).coef[1])

def in_worker():
    with multiprocessing.get_context("fork").Pool(1) as pool:
        return pool.apply_async(slope, [0]).get(60)

print(round(in_worker(), 9), round(slope(0), 9), flush=True)
in_worker()
"""


@pytest.mark.skipif(sys.platform != "linux", reason="forks")
def test_a_forked_worker_answers_or_names_the_cure():
    done = subprocess.run([sys.executable, "-c", FORKING], capture_output=True, text=True, timeout=200)
    assert done.stdout == "1.4 1.4\n" and "Start workers with spawn" in done.stderr


@pytest.mark.core
@pytest.mark.cpu
@pytest.mark.parametrize("options", ["TUNING", "REORDERING"])
def test_a_compiler_option_that_is_gone_is_done_without(monkeypatch, request, rng, options):
    for cached in (compiler_options.tuning, compiler_options.can_reorder):
        cached.cache_clear()
        request.addfinalizer(cached.cache_clear)
    known = getattr(compiler_options, options)
    monkeypatch.setattr(compiler_options, options, known | {"xla_cpu_no_such_option": True})
    x, y = rng.normal(5, size=(2, 3, 101 + len(options)))
    assert_close(mf.fit(x, y).coef, each_by_numpy(with_ones(x), y))
    assert compiler_options.tuning() == known if options == "TUNING" else not compiler_options.can_reorder()
