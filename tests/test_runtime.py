"""Threads, processes, interruption and memory."""

import concurrent.futures
import errno
import io
import math
import os
import signal
import sys
import threading

import numpy as np
import psutil
import pytest
import threadpoolctl
from helpers import conditioned, needs_workers, regression, run_python

import lmfast
from lmfast.core import cgroups, memory, progress, threads

on_linux = pytest.mark.skipif(
    sys.platform != "linux", reason="needs fork, cgroups, ulimit or /proc"
)


def test_the_same_bits_at_any_thread_count(rng):
    X, y = regression(rng, 90_000, 9)
    hard = conditioned(rng, 90_000, 9, 1e8)
    Y = rng.standard_normal((500, 3000))
    g = rng.integers(900, size=90_000)
    calls = [
        lambda **t: lmfast.ols(X, y, **t).vcov,
        lambda **t: lmfast.ols(hard, y, weights=g + 1, **t).coef,
        lambda **t: lmfast.ols(X * 1e200, y, **t).coef,
        lambda **t: lmfast.ols(X, y, cov="HC3", **t).vcov,
        lambda **t: lmfast.ols(X, y, cov="cluster", clusters=g, **t).vcov,
        lambda **t: lmfast.ols(X, y, cov="HAC", **t).vcov,
        lambda **t: lmfast.ols(X, y, by=g, **t).stderr,
        lambda **t: lmfast.ols(X[:500], Y, **t).stderr,
        lambda **t: lmfast.rolling(X, y, window=40, **t).coef,
        lambda **t: lmfast.pls(Y, y[:500], max_size=3, **t).coef,
        lambda **t: lmfast.ridge(X, y, cv="loo", penalties=[9], **t).cv_mse,
    ]
    for call in calls:
        assert call(threads=1).tobytes() == call(threads=2).tobytes() == call(threads=7).tobytes()


def test_calls_from_many_python_threads(rng):
    X, y = regression(rng, 60_000, 8)
    with concurrent.futures.ThreadPoolExecutor(8) as pool:
        found = set(pool.map(lambda _: lmfast.ols(X, y).stderr.tobytes(), range(64)))
    assert found == {lmfast.ols(X, y).stderr.tobytes()}


@on_linux
def test_the_child_of_a_fork_gets_threads_of_its_own():
    """A child that believed in its parent's idle threads would get the same answer, but alone."""
    output = run_python(
        """
        import os, signal, numpy as np, lmfast
        X = np.random.default_rng(0).standard_normal((200_000, 9))
        coef = lmfast.ols(X[:, 1:], X[:, 0], threads=2).coef
        if not os.fork():
            signal.alarm(60)
            same = (lmfast.ols(X[:, 1:], X[:, 0], threads=2).coef == coef).all()
            print(same, len(os.listdir("/proc/self/task")), flush=True)
            os._exit(0)
        print(os.wait()[1])
    """,
        OPENBLAS_NUM_THREADS="1",
    )
    assert output.split() == ["True", "2", "0"]


@pytest.mark.heavy
@pytest.mark.parametrize(
    "call",
    [
        "ols(*[np.broadcast_to(X[0, :20], (10**12, 20)), np.broadcast_to(1.0, 10**12)])",
        "best_subsets(X.cumsum(1), y)",
        "best_subsets(X + X[:, :1], y, min_size=25, max_size=25)",
        "best_subsets(X, y, terms={f't{i}': [2 * i, 2 * i + 1] for i in range(60)})",
        "elastic_net(np.tile(X, 40), y, l1_ratio=1e-3, penalties=np.geomspace(1, 1e-3, 900), cv=9)",
        "estimator_mse(X, X[0], 1.0, method='lasso', replicates=10**9)",
    ],
)
def test_ctrl_c_ends_work_that_would_take_days(call):
    assert (
        run_python(f"""
        import signal, threading, numpy as np, lmfast
        rng = np.random.default_rng(0)
        X, y = rng.standard_normal((300, 120)), rng.standard_normal(300)
        signal.signal(signal.SIGINT, signal.default_int_handler)
        try:
            threading.Timer(0.5, signal.raise_signal, [signal.SIGINT]).start()
            lmfast.{call}
        except KeyboardInterrupt:
            print("stopped")
    """)
        == "stopped"
    )


@pytest.mark.parametrize("terminal", [True, False])
def test_progress_shows_only_on_a_terminal(rng, monkeypatch, terminal):
    stream = io.StringIO()
    stream.isatty = lambda: terminal
    monkeypatch.setattr(sys, "stderr", stream)
    monkeypatch.setattr(progress.Progress, "DELAY", 0)
    with pytest.warns(lmfast.SelectionWarning):
        lmfast.best_subsets(
            rng.standard_normal((200, 120)), rng.standard_normal(200), time_limit=0.5
        )
    assert ("searching subsets" in stream.getvalue()) == terminal


class Terminal(io.StringIO):
    """Raises ``error`` once it has taken so many ``writes``."""

    def __init__(self, error=None, writes=math.inf):
        super().__init__()
        self.error, self.writes = error, writes

    def isatty(self):
        return True

    def write(self, text):
        self.writes -= 1
        if self.writes < 0:
            raise self.error
        return super().write(text)


class Impatient(Terminal):
    """Presses Ctrl-C, once, when it is shown a bar with this label."""

    def __init__(self, label):
        super().__init__()
        self.label = label

    def write(self, text):
        if self.label and self.label in text:
            self.label = None
            signal.raise_signal(signal.SIGINT)
        return super().write(text)


def orthogonal_to_some(X):
    """A response that PLS cannot read its degrees of freedom from directly."""
    return np.linalg.svd(X - X.mean(axis=0), full_matrices=False)[0][:, 1:].sum(axis=1)


# The core looks up after a tenth of a second, so its calls here would last for many.
COMPONENTS = {
    "pcr": ("decomposing", lambda X, Y: lmfast.pcr(X, Y[:, 0])),
    "short pcr": ("finding components", lambda X, Y: lmfast.pcr(X, Y[:, 0], max_size=110)),
    "pcr's folds": ("cross-validating", lambda X, Y: lmfast.pcr(X[:40], Y[:40], cv=5)),
    "pls": ("finding components", lambda X, Y: lmfast.pls(X, Y[:, 0])),
    "each pls": ("finding components", lambda X, Y: lmfast.pls(X, Y, max_size=100)),
    "pls's rows": ("leaving out rows", lambda X, Y: lmfast.pls(X[:20], Y[:20, 0], cv="loo")),
    "pls's df": (
        "counting degrees of freedom",
        lambda X, Y: lmfast.pls(X[:40, :9], orthogonal_to_some(X[:40, :9]), scale=False).df,
    ),
    "joint pls": ("finding components", lambda X, Y: lmfast.pls(X, Y, joint=True)),
    "joint folds": ("cross-validating", lambda X, Y: lmfast.pls(X[:20], Y[:20], joint=True, cv=4)),
}


@pytest.mark.usefixtures("prompt_progress", "interruptible")
@pytest.mark.parametrize("name", COMPONENTS)
def test_components_show_a_bar_and_answer_ctrl_c(rng, monkeypatch, name):
    label, call = COMPONENTS[name]
    X, Y = rng.standard_normal((1500, 2000)), rng.standard_normal((1500, 24))
    monkeypatch.setattr(sys, "stderr", Impatient(label))
    with pytest.raises(KeyboardInterrupt):
        call(X, Y)
    assert_no_lock_is_held(X[:9, :2], Y[:9, 0])


def assert_no_lock_is_held(X, y):
    """Another thread's fit would wait on it."""
    other = threading.Thread(target=lmfast.ols, args=[iter([(X, y)] * 3)], daemon=True)
    other.start()
    other.join(30)
    assert not other.is_alive()


class Logger:
    """The least that people put in place of sys.stderr."""

    text = ""

    def write(self, text):
        self.text += text

    def flush(self):
        pass


def closed_stream():
    stream = io.StringIO()
    stream.close()
    return stream


STREAMS = {
    "none": lambda: None,
    "closed": closed_stream,
    "no methods": object,
    "no isatty": Logger,
    "broken pipe": lambda: Terminal(BrokenPipeError(errno.EPIPE, "Broken pipe"), 0),
    "breaks later": lambda: Terminal(BlockingIOError(errno.EAGAIN, "Try again"), 1),
    "takes only bytes": lambda: Terminal(TypeError("a bytes-like object is required"), 0),
}


@pytest.fixture
def prompt_progress(monkeypatch):
    monkeypatch.setattr(progress.Progress, "DELAY", 0)


@pytest.mark.usefixtures("prompt_progress")
@pytest.mark.filterwarnings("error::pytest.PytestUnraisableExceptionWarning")
@pytest.mark.parametrize("stream", STREAMS)
def test_progress_never_fails_a_fit(rng, monkeypatch, stream):
    X, y = regression(rng, 200, 3)
    with monkeypatch.context() as patch:
        patch.setattr(sys, "stderr", STREAMS[stream]())
        assert lmfast.ols(iter([(X, y)] * 3)).nobs == 600
        with pytest.warns(lmfast.SelectionWarning):  # here the core calls back
            lmfast.best_subsets(rng.standard_normal((200, 120)), y, time_limit=0.25)
    assert_no_lock_is_held(X, y)


@pytest.mark.usefixtures("prompt_progress")
def test_progress_stays_out_of_logs_and_survives_a_closed_stdout(rng, monkeypatch):
    batches = [regression(rng, 20, 3)] * 3
    monkeypatch.setattr(sys, "stderr", log := Logger())
    lmfast.ols(iter(batches))
    assert log.text == ""
    monkeypatch.setattr(sys, "stderr", Terminal())
    monkeypatch.setattr(sys, "stdout", closed_stream())  # which tqdm flushes
    assert lmfast.ols(iter(batches)).nobs == 60


FIT_WITH_PROGRESS = """
    import io, sys, types, warnings, numpy as np, lmfast
    from lmfast.core.progress import Progress
    Progress.DELAY = 0
    batches = [(np.arange(5.0), np.arange(5.0) ** 2)] * 3
    {}
    try:
        print(lmfast.ols(iter(batches)).nobs)
    except KeyboardInterrupt:
        print("stopped")
"""


@pytest.mark.parametrize(
    ("setting", "outcome"),
    [
        pytest.param(
            "warnings.simplefilter('error'); sys.modules.update({'ipywidgets': None, "
            "'ipykernel.zmqshell': sys, 'IPython': types.SimpleNamespace(get_ipython=object)})",
            "15",
            id="a notebook without widgets",
        ),
        pytest.param("sys.modules['tqdm'] = None", "15", id="no tqdm"),
        pytest.param(
            "import signal; sys.stderr = types.SimpleNamespace(isatty=lambda: True, flush=int, "
            "write=lambda _: signal.default_int_handler(signal.SIGINT, None))",
            "stopped",
            id="Ctrl-C while the bar is drawn",
        ),
    ],
)
def test_progress_in_odd_places(setting, outcome):
    assert run_python(FIT_WITH_PROGRESS.format(setting)) == outcome


@pytest.mark.parametrize(
    ("setting", "count"),
    [
        *{"3": 3, " 3\t": 3, "+3": 3, "03": 3, "5,2": 5, "5 , 2,1": 5}.items(),
        *((bad, None) for bad in ("", "0", "-2", "2.5", "4 4", "1_0", "٣", "5,", "5,0", "5,x")),
        pytest.param("9" * 5000, None, id="overflow"),
    ],
)
def test_omp_num_threads_is_parsed_as_gcc_does(setting, count):
    assert threads._openmp_threads(setting) == count


def test_omp_num_threads_is_read_at_import():
    code = """
        import os, lmfast
        os.environ["OMP_NUM_THREADS"] = "1"
        print(lmfast.info()["threads"])
    """
    assert run_python(code, OMP_NUM_THREADS="5,2") == "5"


@pytest.mark.heavy
@needs_workers
def test_a_dask_cluster_leaves_the_threads_as_they_were():
    run_python("""
        import os
        os.environ.pop("OMP_NUM_THREADS", None)
        import distributed, threadpoolctl, lmfast
        before = lmfast.info()["threads"]
        with threadpoolctl.threadpool_limits(before + 1):
            loopback = {"host": "127.0.0.1", "dashboard_address": "127.0.0.1:0"}
            distributed.LocalCluster(n_workers=1, **loopback).close()
        assert os.environ["OMP_NUM_THREADS"] == "1", "Dask no longer sets it"
        assert (lmfast.info()["threads"], lmfast.core.threads.thread_limit) == (before, None)
    """)


def test_threadpoolctl_limits_nest_and_are_restored(monkeypatch):
    def in_use():
        return lmfast.info()["threads"]

    monkeypatch.setattr(threads, "_OMP_THREADS", 5)
    with threadpoolctl.threadpool_limits(3):
        for inner in 1, 3, 5, 8:
            with threadpoolctl.threadpool_limits(inner, user_api="lmfast"):
                assert in_use() == inner
            assert in_use() == 3
        with threadpoolctl.threadpool_limits(1, user_api="blas"):
            assert in_use() == 3
        assert in_use() == 3
    assert in_use() == 5
    monkeypatch.setattr(threads, "_OMP_THREADS", 6)
    assert in_use() == 6  # no limit of 5 was left behind


@pytest.fixture
def control_groups(tmp_path, monkeypatch):
    """Lays out a mock /proc/self, and mounts given as (root, folder, type, options)."""

    def lay_out(membership, mounts, files):
        lines = ["22 1 8:1 / /media/caf\udce9 rw - ext4 /dev/sda1 rw"]
        for root, folder, kind, options in mounts:
            place = str(tmp_path / folder).replace(" ", r"\040")
            lines.append(f"30 22 0:26 {root} {place} rw shared:4 - {kind} cgroup rw,{options}")
        for name, text in {"cgroup": membership, "mountinfo": "\n".join(lines), **files}.items():
            (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
            (tmp_path / name).write_bytes(os.fsencode(f"{text}\n"))

    def forget():
        threads._cpu_quota.cache_clear()
        memory._total_memory.cache_clear()

    monkeypatch.setattr(cgroups, "PROC", tmp_path)
    forget()
    yield lay_out
    forget()


UNIFIED = [("/", "v2", "cgroup2", "nsdelegate")]
V1_UNLIMITED = 9223372036854771712
LAYOUTS = {
    "version 2, own group": (
        "0::/a/b",
        UNIFIED,
        {"v2/a/b/memory.max": 10**8, "v2/a/b/cpu.max": "250000 100000", "v2/a/memory.max": 10**9},
    ),
    "version 2, ancestors": (
        "0::/a/b:1/c",
        UNIFIED,
        {
            "v2/a/memory.max": 10**8,
            "v2/a/cpu.max": "400000 100000",
            "v2/a/b:1/memory.max": "max",
            "v2/a/b:1/cpu.max": "125000 50000",
            "v2/a/b:1/c/cpu.max": "max 100000",
            "v2/a/sibling/memory.max": 1,
        },
    ),
    "version 2, in a namespace": (
        "0::/",
        [("/", "a space", "cgroup2", "")],
        {"a space/memory.max": 10**8, "a space/cpu.max": "250000 100000", "memory.max": 1},
    ),
    "version 1, beside an idle version 2": (
        "5:cpuset:/other\n4:memory:/job/step\n3:cpu,cpuacct:/job\n1:name=systemd:/\n0::/",
        [*UNIFIED, ("/", "m", "cgroup", "memory"), ("/", "c", "cgroup", "cpu,cpuacct")],
        {
            "m/job/memory.limit_in_bytes": 10**8,
            "m/job/step/memory.limit_in_bytes": V1_UNLIMITED,
            "c/cpu.cfs_quota_us": -1,
            "c/cpu.cfs_period_us": 100_000,
            "c/job/cpu.cfs_quota_us": 250_000,
            "c/job/cpu.cfs_period_us": 100_000,
            "c/other/cpu.cfs_quota_us": 1000,
            "c/other/cpu.cfs_period_us": 100_000,
        },
    ),
    "version 1, with only a branch mounted": (
        "4:memory:/task/box\n3:cpu:/task/box/inner",
        [
            ("/task/box", "m", "cgroup", "memory"),
            ("/task/box", "c", "cgroup", "cpu"),
            ("/task/bo", "elsewhere", "cgroup", "memory"),
        ],
        {
            "m/memory.limit_in_bytes": V1_UNLIMITED,
            "m/memory.stat": "cache 0\nhierarchical_memory_limit 100000000\ntotal_cache 0",
            "c/inner/cpu.cfs_quota_us": 250_000,
            "c/inner/cpu.cfs_period_us": 100_000,
            "elsewhere/memory.limit_in_bytes": 1,
        },
    ),
}


@on_linux
@pytest.mark.parametrize("layout", LAYOUTS)
def test_the_limits_of_control_groups(control_groups, monkeypatch, layout):
    control_groups(*LAYOUTS[layout])
    monkeypatch.setattr(threads, "_OMP_THREADS", None)
    monkeypatch.setattr(os, "sched_getaffinity", lambda _: range(64))
    assert (memory.memory_limit(), lmfast.info()["threads"]) == (10**8, 3)
    with pytest.raises(lmfast.TooLargeError, match="too large for the 100 MB of memory here"):
        lmfast.ols(np.broadcast_to(1.0, (5000, 4000)), np.ones(5000))


@on_linux
def test_control_groups_that_set_no_limit(control_groups):
    assert cgroups.memory() == cgroups.cpus() == math.inf  # there is no /proc
    files = {"v2/memory.max": 1, "v2/cpu.max": "1000 100000"}
    control_groups("0::/../outside", UNIFIED, files)
    assert cgroups.memory() == cgroups.cpus() == math.inf


@on_linux
@pytest.mark.heavy
@pytest.mark.parametrize(("limit", "field"), [("RLIMIT_AS", "VmSize"), ("RLIMIT_DATA", "VmData")])
def test_the_size_guard_follows_a_ulimit(limit, field):
    run_python(f"""
        import resource, numpy as np, pytest, lmfast
        from lmfast.core.memory import check_memory, memory_limit
        before = memory_limit()
        mapped = 1024 * int(open("/proc/self/status").read().split("{field}:")[1].split()[0])
        soft, hard = resource.getrlimit(resource.{limit})
        resource.setrlimit(resource.{limit}, (mapped + 300_000_000, hard))

        # The guard and the kernel agree, to within 2%.
        check_memory(295e6 / 8, "This")
        np.empty(295_000_000, np.uint8)
        with pytest.raises(lmfast.TooLargeError, match="305 MB.* ulimit leaves"):
            check_memory(305e6 / 8, "This")
        with pytest.raises(MemoryError):
            np.empty(305_000_000, np.uint8)

        held = np.empty(200_000_000, np.uint8)
        assert 95e6 < memory_limit() < 105e6
        with pytest.raises(lmfast.TooLargeError):
            lmfast.ols(np.broadcast_to(1.0, (5000, 4000)), np.ones(5000))
        resource.setrlimit(resource.{limit}, (soft, hard))
        assert memory_limit() > 0.5 * before
    """)


def test_the_size_guard_sees_the_memory_of_the_machine():
    assert 1e8 < memory.memory_limit() <= psutil.virtual_memory().total


def test_small_fits_do_not_ask_the_system_about_memory(rng, monkeypatch):
    monkeypatch.setattr(memory, "memory_limit", lambda: pytest.fail("It asked."))
    X, y = regression(rng, 100, 5)
    lmfast.ols(X, y).predict(X)
    assert lmfast.ols(X, y, by=np.arange(100) % 3).vcov.shape == (3, 6, 6)


def test_the_kernel_can_be_forced():
    assert (
        run_python("import lmfast; print(lmfast.info()['kernel'])", LMFAST_KERNEL="baseline")
        == "baseline"
    )
    with pytest.raises(AssertionError, match="LMFAST_KERNEL must be one of"):
        run_python("import lmfast", LMFAST_KERNEL="sse9")


def test_import_loads_no_heavy_package():
    loaded = run_python("import sys; from lmfast import *; print(*sys.modules)").split()
    assert not {"scipy", "narwhals", "tabulate", "tqdm", "pandas", "matplotlib"}.intersection(
        loaded
    )


def test_import_lists_every_name_but_loads_none_before_its_use():
    code = "import sys, lmfast; print(*sys.modules, *set(lmfast.__all__) - set(dir(lmfast)))"
    loaded = set(run_python(code).split())
    assert not loaded & {"lmfast.fitting", "lmfast.methods", *lmfast.__all__}


@pytest.mark.heavy
def test_100_000_calls_leak_nothing():
    """In a new process, whose heap has no holes from other tests to hide or mimic a leak."""
    growth = run_python("""
        import contextlib, gc, sys, numpy as np, psutil
        from lmfast import best_subsets, lasso, ols, pls, rolling, screen, stepwise

        rng = np.random.default_rng(0)
        X, y, g = rng.standard_normal((40, 3)), rng.standard_normal(40), np.arange(40) % 3
        gappy = np.where(X[7, 1] == X, np.nan, X)

        def use_after(rounds):
            for _ in range(rounds):
                ols(X, y).pvalues, ols(X, y, by=g).coef, ols(X, y, cov="HC1").predict(X)
                lasso(X, y), pls(X, y), best_subsets(X, y), stepwise(X, y)
                rolling(X, y, window=9), screen(X, y)
                with contextlib.suppress(ValueError):
                    ols(gappy, y)
            gc.collect()
            return psutil.Process().memory_info().rss, sys.getrefcount(X), sys.getallocatedblocks()

        before = use_after(500)
        print(*np.subtract(use_after(10_000), before))
    """)
    assert (np.array(growth.split(), int) < [1_000_000, 1, 2000]).all()
