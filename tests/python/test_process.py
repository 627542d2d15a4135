"""kpack beside threads, forks, signals and the interpreter's exit. Each case is a process."""

import kpack
import onnx
import pytest
from harness import ROOT, model, node, sample

SQUARES = """
def check(session, rows):
    x = np.full((rows, 64), rows, np.float32)
    assert (session.run({"x": x})["y"] == np.full((rows, rows), 64 * rows * rows + 64 * rows)).all()
"""


@pytest.fixture(scope="module")
def squares(tmp_path_factory):
    """x times its transpose, plus the sums of its rows, on two streams."""
    nodes = [node("Transpose", "x", "t"), node("MatMul", "x t", "p")]
    nodes += [node("ReduceSum", "x one", "s"), node("Add", "p s")]
    source = model(nodes, {"x": ("float32", ["rows", 64])}, "y", {"one": [1]})
    return kpack.compile(source, tmp_path_factory.mktemp("squares") / "m.kpack", streams=2)


def test_running_loads_no_compiler_and_importing_loads_nothing(script, add_pack):
    script(
        """
        kpack.Session(sys.argv[1])
        assert "kpack-compiler" not in open("/proc/self/maps").read()
        bare = "import kpack, sys; assert 'numpy' not in sys.modules"
        assert os.spawnv(os.P_WAIT, sys.executable, [sys.executable, "-c", bare]) == 0
        """,
        add_pack,
    )


def test_threads_share_a_session_while_it_is_reset_and_closed(script, squares):
    script(
        SQUARES
        + """
from concurrent.futures import ThreadPoolExecutor
session, runs = kpack.Session(sys.argv[1], threads=2), [0] * 4
def work(i):
    try:
        while True:
            check(session, 1 + (runs[i] + 7 * i) % 40)
            runs[i] += 1
    except kpack.Error as error:
        assert "closed" in str(error)
with ThreadPoolExecutor(4) as pool:
    jobs = [pool.submit(work, i) for i in range(4)]
    while min(runs) < 100 and not any(job.done() for job in jobs):
        session.reset()
        time.sleep(0.001)
    session.close()
    [job.result() for job in jobs]
""",
        squares,
    )


def test_a_run_releases_the_gil(script, squares):
    """The interpreter never takes the GIL away here, so only a run can let the other thread on."""
    script(
        """
        session, x = kpack.Session(sys.argv[1]), np.ones((512, 64), np.float32)
        sys.setswitchinterval(1000)
        gate, passed = threading.Lock(), []
        gate.acquire()
        threading.Thread(target=lambda: passed.append(gate.acquire())).start()
        gate.release()
        assert any(session.run({"x": x}) and passed for _ in range(5000))
        """,
        squares,
    )


def test_a_forked_child_uses_and_drops_a_session_that_was_running(script, squares):
    script(
        SQUARES
        + """
used, unused = (kpack.Session(sys.argv[1], threads=2) for _ in range(2))
check(unused, 30)
def work():
    while True:
        check(used, 50)
threading.Thread(target=work, daemon=True).start()
for rows in range(1, 20):
    time.sleep(0.002)
    if os.fork() == 0:
        check(used, rows)
        del used, unused
        os._exit(0)
    assert os.wait()[1] == 0
""",
        squares,
    )


def test_the_interpreter_exits_while_daemon_threads_run_and_compile(script, squares):
    script(
        """
        session, x = kpack.Session(sys.argv[1], threads=2), np.ones((40, 64), np.float32)
        def forever(action):
            while True:
                action()
        jobs = [lambda: session.run({"x": x}), lambda: kpack.compile(sys.argv[2], "m.kpack")]
        for job in jobs * 2:
            job()
            threading.Thread(target=forever, args=[job], daemon=True).start()
        time.sleep(0.2)
        """,
        squares,
        ROOT / "samples/classify.json",
    )


def test_ctrl_c_stops_a_loop_of_runs_and_the_session_goes_on(script, squares):
    script(
        SQUARES
        + """
session = kpack.Session(sys.argv[1], threads=2)
try:
    threading.Timer(0.05, os.kill, [os.getpid(), signal.SIGINT]).start()
    while True:
        check(session, 60)
except KeyboardInterrupt:
    check(session, 3)
""",
        squares,
    )


def test_ctrl_c_stops_a_compile_which_then_writes_nothing(script, tmp_path):
    inputs = {f"x{i}": sample(3, 20 + i) for i in range(300)}
    nodes = [node("Softmax", name, f"{name}.y") for name in inputs]
    onnx.save(model(nodes, inputs, " ".join(f"{name}.y" for name in inputs)), tmp_path / "m.onnx")
    script(
        """
        compile, tasks = kpack.compile, lambda: len(os.listdir("/proc/self/task"))
        def interrupt(before):
            while tasks() <= before + 1:
                time.sleep(0.001)
            os.kill(os.getpid(), signal.SIGINT)
        try:
            threading.Thread(target=interrupt, args=[tasks()]).start()
            compile("m.onnx", "m.kpack")
        except KeyboardInterrupt:
            assert os.listdir() == ["m.onnx"]
            compile(sys.argv[1], "m.kpack")
        else:
            sys.exit("it was not interrupted")
        """,
        ROOT / "samples/add.json",
    )


def test_compiling_leaves_the_processs_signal_handlers_alone(script):
    script(
        """
        def handlers():
            # Signals above 31 are the C library's own.
            lines = (line.split() for line in open("/proc/self/status"))
            return [int(w[1], 16) % 2**31 for w in lines if w[0] in ("SigCgt:", "SigIgn:")]
        before = handlers()
        kpack.compile(sys.argv[1], "m.kpack", header="m.h", object="m.o", depfile="m.d")
        assert handlers() == before
        """,
        ROOT / "samples/add.json",
    )


def test_threads_and_forked_children_compile_at_once_to_the_same_bytes(script):
    script(
        """
        from concurrent.futures import ThreadPoolExecutor
        threading.stack_size(256 << 10)
        def packed(name):
            return kpack.compile(sys.argv[1], f"{name}.kpack").read_bytes()
        expected = packed("first")
        with ThreadPoolExecutor(2) as pool:
            results = pool.map(packed, range(8))
            for _ in range(3):
                if os.fork() == 0:
                    os._exit(packed("child") != expected)
                assert os.wait()[1] == 0
            assert set(results) == {expected}
        """,
        ROOT / "samples/classify.json",
    )
