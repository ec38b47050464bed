"""How stacks are shown: in `explain`, `stats -r lines`, `top`, the page and the exports."""

import contextlib
import csv
import io
import json
import re
import sys

import pytest

from support import browser, cuflight, offline, pftrace, sim, stacks, stats
from support.postmortem import explain, explain_json, postmortem, verdict
from support.report import HOSTILE_NAMES, page_data, write_report
from support.tables import Database

MS, SECOND = 10**6, 10**9
PID = offline.FIRST_PID
LIB = "/opt/env/lib/python3.12"
SITE = f"{LIB}/site-packages"

MAIN = ("<module>", "/app/train.py", 50)
STEP, LOSS = ("step", "/app/train.py", 12), ("loss", "/app/model.py", 30)
LINEAR = ("Linear.forward", f"{SITE}/torch/nn/linear.py", 5)
CALL = ("Module._call_impl", f"{SITE}/torch/nn/module.py", 6)
BACKWARD = ("backward", f"{SITE}/torch/autograd/__init__.py", 7)
WAIT = ("Condition.wait", f"{LIB}/threading.py", 8)
COMMAND = ("<module>", "<string>", 1)
WORKER = ("Worker.run", f"{SITE}/vllm/worker.py", 9)


def written(folder, *rings):
    return offline.write(folder / "rings", *rings)


def sample(ring, python, thread=PID, since_ns=SECOND, **fields):
    return ring.stack(
        python, thread=thread, last=True, start_ns=since_ns, end_ns=5 * SECOND, **fields
    )


def launch(ring, name, python, number, duration_ns=None, thread=PID, **fields):
    """In full mode. With no duration, the kernel never finishes."""
    start_ns, ids = number * MS, {"correlation": number}
    ring.runtime("cudaLaunchKernel", start_ns=start_ns, end_ns=start_ns + 900, thread=thread, **ids)
    if python is not None:
        ring.stack(python, reason="launch", start_ns=start_ns + 10, thread=thread, **ids, **fields)
    times = {"start_ns": start_ns, "untimed": True}
    if duration_ns:
        times = {"start_ns": start_ns + 1000, "end_ns": start_ns + 1000 + duration_ns}
    return ring.kernel(name, stream=7, **times, **ids)


def queue(ring, name, python, number):
    """In light mode, where the stack comes just after the operation."""
    same = {"thread": PID, "correlation": 2**31 + number}
    ring.queued(name, start_ns=number * MS, type=1, stream=1, queue=1, sequence=number, **same)
    return ring.stack(python, reason="launch", start_ns=number * MS + 10, **same)


def idle(**attributes):
    return launch(offline.Ring(**attributes), "gemm", None, 1, 100)


def killed(ring):
    return ring.end(signal=9, at_ns=5 * SECOND, witnessed=True)


def hung(ring):
    call = {"thread": PID, "correlation": 900, "start_ns": SECOND}
    ring.runtime("cudaDeviceSynchronize", unfinished=True, **call)
    return killed(ring.stack([("main", "/app/train.py", 44)], reason="call", **call))


def topic(text, name):
    """The lines of one topic of the evidence, without their indentation."""
    lines = text.split(f"\n  {name:<9}")[1].split("\n")
    end = next(at for at, line in enumerate(lines) if at and not line.startswith("    "))
    return [line.strip() for line in lines[:end]]


# --- The user's frame. ---


def test_the_users_frame_is_the_innermost_of_the_highest_owner(tmp_path):
    cases = [
        ([WAIT, LINEAR, WORKER, STEP, MAIN], STEP),
        ([WAIT, LINEAR, WORKER, CALL, ("<module>", "/opt/env/bin/vllm", 8)], WORKER),
        ([LINEAR, WORKER, COMMAND], WORKER),
        ([("call", "/tmp/torchinductor_me/ab/cd.py", 3), CALL, LOSS], LOSS),
        ([("f", "/usr/lib/python3/dist-packages/x/y.py", 1), STEP], STEP),
        ([WAIT, ("spawn_main", f"{LIB}/multiprocessing/spawn.py", 1), COMMAND], WAIT),
        ([WAIT, COMMAND], COMMAND),
        ([WAIT, LINEAR, ("_run_code", "<frozen runpy>", 88)], LINEAR),
        ([WAIT, ("Thread.run", f"{LIB}/threading.py", 1)], WAIT),
    ]
    ring = idle()
    for thread, (python, _) in enumerate(cases, 1):
        sample(ring, python, thread)
    found = postmortem(written(tmp_path, killed(ring)))["stacks"]
    frames = {each["thread"]: each["user_frame"] for each in found}
    assert [
        (frames[n]["function"], frames[n]["file"], frames[n]["line"]) for n in sorted(frames)
    ] == [expected for _, expected in cases]


def test_a_native_frame_whose_file_is_gone_has_its_module_and_offset(tmp_path):
    ring = idle()
    paths = "/x/libcuflight.so", "/usr/lib/libfoo.so", "/env/lib/libcuda.so.1", "/gone/server"
    for number, path in enumerate(paths, 1):
        ring.module(path, id=number)
    sample(ring, [], native=[(1, 1), (2, 2), (3, 3), (4, 0x1234), (2, 5)])
    rings = written(tmp_path, killed(ring))
    assert "stood at server+0x1234 for 4.00 s" in verdict(rings)
    assert topic(explain(rings), "Stacks")[1:] == [
        "... 2 frames in libfoo.so, libcuda.so.1",
        "server+0x1234",
        "... 1 frame in libfoo.so",
    ]
    assert len(postmortem(rings)["stacks"][0]["native_frames"]) == 5
    assert topic(explain(rings) + "\n", "Notes") == [
        "native functions have no names, because /gone/server cannot be read on this machine"
    ]


# --- explain. ---


def test_a_deadlock_shows_every_thread_with_the_libraries_folded(tmp_path):
    ring = sample(idle(), [WAIT, CALL, CALL, LINEAR, MAIN])
    for thread in 7, 8, 9:
        sample(ring, [STEP, CALL, WAIT], thread)
    rings = written(tmp_path, killed(ring))
    assert "Thread 7 had stood at step (train.py:12) for 4.00 s or more." in verdict(rings)
    assert topic(explain(rings), "Stacks") == [
        "thread 7 and 2 other threads, sampled at the end",
        "step (train.py:12)",
        "... 2 frames in torch, threading",
        "the main thread, sampled at the end",
        "Condition.wait (threading.py:8)",
        "... 2 frames in torch",
        "Linear.forward (torch/nn/linear.py:5)",
        "<module> (train.py:50)",
    ]
    assert explain("--all", rings).count(f"Module._call_impl ({CALL[1]}:6)") == 5


START = """import ctypes, multiprocessing, queue, select, threading, time
def start(*targets):
    cuda, context = ctypes.CDLL("libcuda.so.1"), ctypes.c_void_p()
    cuda.cuInit(0), cuda.cuDevicePrimaryCtxRetain(ctypes.byref(context), 0)
    cuda.cuCtxSetCurrent(context), cuda.cuCtxSynchronize()
    for target in targets: threading.Thread(target=target).start()
a, b, both = threading.Lock(), threading.Lock(), threading.Barrier(2)
"""
STANDSTILLS = {
    "two lines": """def evict():
    with b: both.wait(), a.acquire()
def serve():
    with a: both.wait(), b.acquire()
idlers = [eval(compile("lambda: time.sleep(99)", f"/app/{n}.py", "eval")) for n in range(10)]
start(*idlers, evict, serve)
time.sleep(99)""",
    "one line": """def pay(x, y):
    with x: both.wait(), y.acquire()
start(lambda: pay(a, b)), pay(b, a)""",
    "one thread": "start(), a.acquire(), a.acquire()",
    "taking turns": """def work():
    while True:
        with a: time.sleep(0.02)
        time.sleep(0.001)
start(*[work] * 8), time.sleep(99)""",
    "idle": """def wait(condition):
    with condition: condition.wait()
start(lambda: queue.Queue().get(), lambda: queue.SimpleQueue().get(),
      lambda: threading.Event().wait(), lambda: wait(threading.Condition()),
      lambda: select.select([], [], []), lambda: time.sleep(99))
threading.enumerate()[-1].join()""",
}


@pytest.fixture(scope="module")
def standstills(tmp_path_factory):
    """The rings of those programs, which run side by side until each has stood still."""
    folders = {name: tmp_path_factory.mktemp("standstill") for name in STANDSTILLS}
    with contextlib.ExitStack() as programs:
        for name, folder in folders.items():
            script = folder / "job.py"
            script.write_text(START + STANDSTILLS[name])
            variables = stacks.variables(folder / "rings")
            programs.enter_context(stacks.running([sys.executable, script], variables))
        for folder in folders.values():
            sim.wait_for(
                lambda rings=folder / "rings": re.search(
                    "had stood at|kept running", cuflight("explain", rings, status=None).stdout
                ),
                timeout_s=20,
            )
    return {name: folder / "rings" for name, folder in folders.items()}


@pytest.mark.unsanitized
@pytest.mark.parametrize(
    "name, waiting",
    [
        ("two lines", ["at evict (job.py:9)", "at serve (job.py:11)"]),
        ("one line", ["and 1 other thread had stood at pay (job.py:9)"]),
        ("one thread", ["main thread had stood at <module> (job.py:8)"]),
        ("taking turns", []),
        ("idle", []),
    ],
)
def test_a_real_deadlock_is_named_first_and_an_idle_server_is_no_fault(standstills, name, waiting):
    rings = standstills[name]
    told = [line for line in verdict(rings).splitlines() if line.endswith("waiting for a lock.")]
    assert len(told) == len(waiting) and all(text in "".join(told) for text in waiting)
    assert topic(explain(rings), "Stacks")[0].endswith("waiting for a lock") == bool(waiting)
    assert explain_json(rings)["state"] == ("unclear" if waiting else "no-fault")


@pytest.mark.unsanitized
def test_a_thread_has_stood_only_since_it_last_ran(tmp_path):
    script, rings = tmp_path / "job.py", tmp_path / "rings"
    script.write_text(
        f"{START}def pause(): return None if select.select([0], [], [], 0)[0] else 0.05\n"
        "start()\nwhile True: select.select([], [], [], pause())"
    )

    def shows(text):
        return text in cuflight("explain", rings, status=None).stdout

    with stacks.running([sys.executable, script], stacks.variables(rings)) as process:
        sim.wait_for(lambda: shows("kept running, and was at <module> (job.py:10)"), timeout_s=20)
        polling = postmortem(rings)["stacks"][0]
        process.stdin.close()
        sim.wait_for(lambda: shows("had stood at <module> (job.py:10)"), timeout_s=20)
        waiting = postmortem(rings)["stacks"][0]
    assert not waiting["woke"] and waiting["since_ns"] >= polling["taken_ns"]


WORKERS = """def serve(): both.wait(), a.acquire()
def work(number):
    ctypes.CDLL(None).prctl(1, 9), a.acquire()  # it dies with its parent
    start(*[serve] * (2 if {waits} else 0))
    if {strays}: time.sleep(99)
    time.sleep(99)
for n in range(3): multiprocessing.get_context("fork").Process(target=work, args=[n]).start()"""


@pytest.mark.unsanitized
@pytest.mark.parametrize(
    "waits, strays, odd, usual",
    [
        ("number == 1", "False", "serve (job.py:8)", "work (job.py:13)"),
        ("True", "number == 1", "work (job.py:12)", "work (job.py:13)"),
    ],
)
def test_real_workers_are_compared_by_the_thread_that_tells_them_apart(
    tmp_path, waits, strays, odd, usual
):
    script, rings = tmp_path / "job.py", tmp_path / "rings"
    script.write_text(START + WORKERS.format(waits=waits, strays=strays))

    def all_stood_still():
        text = cuflight("explain", "--json", rings, status=None).stdout
        samples = [each.get("stacks") for each in json.loads(text or "{}").get("processes", [])]
        return (
            sum(
                all(stack["taken_ns"] > stack["since_ns"] for stack in threads)
                for threads in filter(None, samples)
            )
            == 3
        )

    with stacks.running([sys.executable, script], stacks.variables(rings)):
        sim.wait_for(all_stood_still, timeout_s=20)
        told = re.search(r"differs: it was at (.*), and pids .* at (.*?\))", verdict(rings))
        rows = topic(explain(rings), "Stacks")
    assert told and told.groups() == (odd, usual)
    assert rows[0].endswith(", waiting for a lock") == odd.startswith("serve")


@pytest.mark.parametrize("worked_on, state", [(False, "unclear"), (True, "no-fault")])
def test_standing_still_since_a_thread_died_is_unclear(tmp_path, worked_on, state):
    ring = idle().exception("KeyError", "", [STEP], at_ns=2 * MS, thread=5, outcome="ended_thread")
    if worked_on:
        launch(ring, "gemm", None, 2000, 100)
    rings = written(tmp_path, ring.end(signal=9, at_ns=60 * SECOND, witnessed=True))
    assert (postmortem(rings)["cause"], explain_json(rings)["state"]) == ("cpu-stall", state)


@pytest.mark.unsanitized
def test_a_real_forked_worker_that_an_exception_ended_has_failed(tmp_path):
    (tmp_path / "job.py").write_text(
        START + "def work(): start(), {}['x']\n"
        "multiprocessing.get_context('fork').Process(target=work).start()"
    )
    rings = tmp_path / "rings"
    with stacks.running([sys.executable, tmp_path / "job.py"], stacks.variables(rings)) as process:
        assert process.wait(timeout=20) == 0
    assert explain_json(rings)["headline"].startswith(
        "Failed (shown by the records). Uncaught KeyError in work (job.py:8): 'x'"
    )


@pytest.mark.parametrize(
    "ending, cause",
    [
        ({"exit": 1}, "failure-status"),
        ({"exit": 0}, "exception"),
        ({"signal": 9}, "exception"),
        ({"signal": 15}, "exception"),
        ({"running": True}, "exception"),
    ],
)
@pytest.mark.parametrize("hangs_later", [False, True])
def test_an_uncaught_exception_is_a_failure_however_the_process_left(
    tmp_path, ending, cause, hangs_later
):
    ring = idle().exception("KeyError", "", [STEP], at_ns=2 * MS)
    if hangs_later:
        ring.runtime("cudaFree", unfinished=True, thread=PID, correlation=9, start_ns=3 * MS)
    if "running" in ending:
        ring.snapshot()
    rings = written(tmp_path, ring.end(**ending, at_ns=5 * SECOND))
    assert explain_json(rings)["headline"].startswith(
        "Failed (shown by the records). Uncaught KeyError in step (train.py:12)."
    )
    assert postmortem(rings)["cause"] == cause and "no CUDA error" not in verdict(rings)


def test_an_exception_after_a_long_wait_or_ctrl_c_is_not_the_cause(tmp_path):
    timeout = hung(idle().exception("TimeoutError", "", [STEP], at_ns=4 * SECOND))
    assert explain_json(written(tmp_path / "timeout", timeout))["state"] == "hung"
    stopped = idle().exception("KeyboardInterrupt", "", [STEP], at_ns=2 * MS)
    rings = written(tmp_path, stopped.end(signal=2, at_ns=3 * MS))
    assert explain_json(rings)["state"] == "no-fault"


def test_an_earlier_moment_has_the_stack_of_that_time(tmp_path):
    ring = idle().stack([LOSS], thread=PID, start_ns=2 * MS).mark("late", start_ns=4 * SECOND)
    rings = written(tmp_path, killed(sample(ring, [STEP], since_ns=4 * SECOND)))
    (found,) = postmortem(rings, "--to", "+3s")["stacks"]
    assert found["user_frame"]["function"] == "loss"


def test_an_uncaught_exception_leads_with_its_line_and_its_cause(tmp_path):
    cause = ("OSError", "no file", [LOSS])
    ring = idle().exception("KeyError", "'x'\nhint", [LINEAR, STEP], at_ns=2 * MS, cause=cause)
    rings = written(tmp_path, ring.versions(nccl="2.21.5").end(exit=1, at_ns=3 * MS))
    assert verdict(rings).splitlines()[:2] == [
        "Uncaught KeyError in step (train.py:12): 'x'",
        "It began as OSError in loss (model.py:30): no file",
    ]
    assert topic(explain(rings), "Python")[:2] == ["KeyError ended the program: 'x'", "| hint"]
    assert topic(explain(rings), "Versions") == ["nccl 2.21.5"]
    assert len(postmortem(rings)["exceptions"][0]["frames"]) == 2


@pytest.mark.parametrize(
    "outcome, age_s, in_verdict",
    [("logged", 1, True), ("logged", 60, False), ("ended_thread", 60, True)],
)
def test_an_old_logged_exception_is_listed_but_is_not_in_the_verdict(
    tmp_path, outcome, age_s, in_verdict
):
    ring = idle().exception("KeyError", "", [STEP], at_ns=SECOND, thread=5, outcome=outcome)
    rings = written(tmp_path, ring.end(exit=1, at_ns=(1 + age_s) * SECOND))
    assert ("KeyError in step (train.py:12)" in verdict(rings)) == in_verdict
    assert topic(explain(rings), "Python")[1] == "step (train.py:12)"


@pytest.mark.parametrize(
    "number, details, lead",
    [
        (
            11,
            {"address": 8},
            "Segmentation fault at address 0x8 in libc.so.6+0x10, under step (train.py:12).",
        ),
        (
            6,
            {"abort_message": "double free"},
            "Aborted in ext.so+0x20, under step (train.py:12): double free",
        ),
        (
            6,
            {"exception_type": "St12out_of_range", "exception_what": "at"},
            "C++ exception std::out_of_range in ext.so+0x20, under step (train.py:12): at",
        ),
    ],
)
def test_a_crash_leads_with_what_and_where(tmp_path, number, details, lead):
    ring = idle().module("/gone/libc.so.6", id=1).module("/gone/ext.so", id=2)
    ring.stack([STEP], [(1, 0x10), (2, 0x20)], reason="crash", thread=1, start_ns=2 * MS)
    ring.crash(number, at_ns=2 * MS, **details)
    rings = written(tmp_path, ring.end(signal=number, at_ns=2 * MS, last_signal=6 * (number == 6)))
    assert verdict(rings).splitlines()[0] == lead
    assert explain_json(rings)["state"] == "failed"


def test_a_stack_overflow_is_in_the_users_function_and_in_the_jobs_verdict(tmp_path):
    ring = idle(rank=0, world_size=2).module("/gone/libc.so.6", id=1).module("/gone/ext.so", id=2)
    ring.stack([STEP], [(1, 0x10), (2, 0x20)], reason="crash", thread=1, start_ns=2 * MS)
    ring.crash(11, at_ns=2 * MS, address=8, stack_overflow=True).end(signal=11, at_ns=2 * MS)
    rings = written(tmp_path, ring, killed(idle(rank=1, world_size=2)))
    assert "SIGSEGV, after a stack overflow in step (train.py:12)" in verdict(rings)
    assert "Stack overflow in ext.so+0x20, under step (train.py:12)." in explain(rings)


def test_a_call_through_null_and_a_recursion_are_put_in_words(tmp_path):
    ring = idle().module("/gone/server", id=2)
    ring.stack([], [(0, 0), *[(2, 0x20)] * 30], reason="crash", thread=1, start_ns=2 * MS)
    rings = written(tmp_path, ring.crash(11, at_ns=2 * MS, address=0).end(signal=11, at_ns=2 * MS))
    assert "Segmentation fault: a call through a null pointer in server+0x20." in verdict(rings)
    assert topic(explain(rings), "Crash")[1:] == ["0x0", "server+0x20, 30 times"]
    assert "no stack was recorded" not in explain(rings)


def test_a_crash_with_no_stack_says_that_none_was_recorded(tmp_path):
    rings = written(tmp_path, sample(idle(), [STEP]).end(signal=11, at_ns=5 * SECOND))
    assert "no stack was recorded for the crash; docs/reference/limits.md" in explain(rings)


def test_a_crash_in_the_tracer_is_not_put_on_the_program(tmp_path):
    ring = idle().module("/gone/libcuflight-inject.so", id=1).module("/gone/server", id=2)
    ring.stack([], [(1, 0x10), (2, 0x20)], reason="crash", thread=1, start_ns=2 * MS)
    ring.crash(11, at_ns=2 * MS, address=0).end(signal=11, at_ns=2 * MS)
    assert "in libcuflight-inject.so+0x10, under server+0x20." in verdict(written(tmp_path, ring))


def test_the_logs_are_cut_to_their_ends_unless_all_is_given(tmp_path):
    ring = idle().stderr("".join(f"line {n}\n" for n in range(9)), at_ns=MS)
    rings = written(tmp_path, killed(ring.driver_message("bad grid", at_ns=4 * SECOND)))
    assert topic(explain(rings), "Driver") == ["error, 1.00 s before the end: bad grid"]
    assert topic(explain(rings), "Stderr") == [f"line {n}" for n in range(4, 9)]
    assert len(topic(explain("--all", rings), "Stderr")) == 9


@pytest.mark.parametrize("has_sites", [True, False])
def test_a_hung_kernel_has_its_line_or_says_how_to_get_it(tmp_path, has_sites):
    ring = launch(offline.Ring(), "done", [STEP] if has_sites else None, 1, 100)
    launch(ring, "stuck", [LINEAR, LOSS] if has_sites else None, 2)
    rings = written(tmp_path, hung(launch(ring, "behind", [MAIN] if has_sites else None, 3)))
    assert "called cudaDeviceSynchronize at main (train.py:44)." in verdict(rings)
    assert ("stuck was launched at loss (model.py:30)." in verdict(rings)) == has_sites
    assert ("record with --trace sites" in explain(rings)) != has_sites
    pending = postmortem(rings)["streams"][0]["first_pending"]
    assert len(pending.get("site", {}).get("python_frames", [])) == 2 * has_sites


def test_each_kernel_of_a_light_window_has_its_line(tmp_path):
    ring = queue(queue(queue(offline.Ring(), "done", [MAIN], 1), "a", [STEP], 2), "b", [LOSS], 3)
    ring.progress(
        start_ns=5 * SECOND, queue=1, stream=1, issued=3, finished=1, marked=3, still_ns=4 * SECOND
    )
    assert [
        line
        for line in verdict(written(tmp_path, killed(ring))).splitlines()
        if "was launched" in line
    ] == [
        "a was launched at step (train.py:12).",
        "b was launched at loss (model.py:30).",
    ]


@pytest.mark.parametrize(
    "lines, told",
    [
        ([1, 1], "at f (a.py:1)"),
        ([1, 1, 2, 1], "at f (a.py:1) and at f (a.py:2)"),
        (
            [1, 2, 3, 4, 5, 6, 5],
            "at f (a.py:1), at f (a.py:2), at f (a.py:3), at f (a.py:4) and at 2 more lines",
        ),
    ],
)
def test_a_name_that_repeats_in_a_light_window_has_each_of_its_lines(tmp_path, lines, told):
    ring = queue(offline.Ring(), "gemm", [MAIN], 1)
    for last, line in enumerate(lines, 2):
        queue(ring, "gemm", [("f", "/app/a.py", line), ("main", "/app/a.py", 100 + last)], last)
    numbers = {"issued": last, "finished": 1, "marked": last}
    ring.progress(start_ns=5 * SECOND, queue=1, stream=1, still_ns=4 * SECOND, **numbers)
    rings = written(tmp_path, killed(ring))
    assert f"gemm was launched {told}." in verdict(rings).splitlines()
    (gemm,) = postmortem(rings)["streams"][0]["window"]["operations"]
    assert [site["user_frame"]["line"] for site in gemm["sites"]] == sorted(set(lines))[:4]
    assert gemm["site_count"] == len(set(lines))


def with_backward(duration_ns):
    ring = offline.Ring().label("pt_autograd_0", type=2, key=5).module("/gone/libtorch.so", id=1)
    launch(launch(ring, "gemm", [LOSS], 1, 100), "fill", [BACKWARD, STEP], 2, 10)
    return launch(ring, "wgrad", [], 3, duration_ns, thread=5, native=[(1, 1)])


def test_the_backward_threads_work_belongs_to_the_call_of_backward(tmp_path):
    rings = written(tmp_path, hung(with_backward(None)))
    assert "wgrad was launched in the backward pass of step (train.py:12)." in verdict(rings)
    rows = stats.by_name(written(tmp_path / "timed", with_backward(500)), "lines")
    assert {name: row["total_ns"] for name, row in rows.items()} == {
        "step (train.py:12), backward": 500,
        "loss (model.py:30)": 100,
        "step (train.py:12)": 10,
    }


@pytest.mark.parametrize("since_ns, differs", [(SECOND, True), (5 * SECOND, False)])
def test_the_odd_rank_stands_out_and_is_not_accused(tmp_path, since_ns, differs):
    ranks = [
        killed(
            sample(
                idle(rank=n, world_size=4, pid=70 + n),
                [WAIT, LOSS if n == 2 else STEP],
                70 + n,
                since_ns,
            )
        )
        for n in range(4)
    ]
    rings = written(tmp_path, *ranks)
    assert topic(explain(rings), "Stacks") == [
        "rank 2: loss (model.py:30), inside Condition.wait (threading.py:8)",
        "ranks 0-1, 3: step (train.py:12), inside Condition.wait (threading.py:8)",
    ]
    assert ("The stack of rank 2 differs" in verdict(rings)) == differs
    document = explain_json(rings)
    assert document["suspects"] == []
    assert stack_groups(rings) == [([2], differs), ([0, 1, 3], False)]


@pytest.mark.parametrize("crashed, differs", [(2, True), (3, False)])
def test_beside_a_suspect_no_other_rank_is_in_the_verdict(tmp_path, crashed, differs):
    ranks = [
        sample(
            idle(rank=n, world_size=4, pid=70 + n), [WAIT, LOSS if n == 2 else STEP], 70 + n, SECOND
        )
        for n in range(4)
    ]
    for n, ring in enumerate(ranks):
        ring.end(signal=11 if n == crashed else 9, at_ns=5 * SECOND, witnessed=True)
    rings = written(tmp_path, *ranks)
    assert [suspect["rank"] for suspect in explain_json(rings)["suspects"]] == [crashed]
    assert ("The stack of rank 2 differs" in verdict(rings)) == differs


def stack_groups(rings):
    return [(group["ranks"], group["differs"]) for group in explain_json(rings)["stack_groups"]]


def rank_at(number, line, **fields):
    ring = idle(rank=number, world_size=5, pid=70 + number)
    return killed(sample(ring, [line], 70 + number, **fields))


@pytest.mark.parametrize("lines", [[LOSS, STEP], [LOSS, LOSS, STEP, STEP, STEP]])
def test_a_stack_differs_only_if_it_is_one_among_several(tmp_path, lines):
    rings = written(tmp_path, *(rank_at(number, line) for number, line in enumerate(lines)))
    assert [differs for _, differs in stack_groups(rings)] == [False, False]


def test_one_usual_rank_that_had_just_run_does_not_hide_the_odd_one(tmp_path):
    ranks = [rank_at(0, LOSS), rank_at(1, STEP), rank_at(2, STEP, since_ns=5 * SECOND)]
    assert stack_groups(written(tmp_path, *ranks)) == [([0], True), ([1, 2], False)]


@pytest.mark.parametrize(
    "odd, usual, told",
    [
        ([WAIT, STEP], [CALL, STEP], r"at Condition.wait .*, and .* at Module._call_impl "),
        ([STEP, LOSS], [STEP, MAIN], r"at loss .*, and .* at <module> "),
    ],
)
def test_under_the_same_line_the_frames_that_differ_are_named(tmp_path, odd, usual, told):
    workers = [killed(sample(idle(pid=n), odd if n == 1 else usual, n)) for n in (1, 2, 3)]
    assert re.search(f"pid 1 differs: it was {told}", verdict(written(tmp_path, *workers)))


def test_native_frames_under_the_same_line_do_not_tell_ranks_apart(tmp_path):
    ranks = [rank_at(n, STEP, native=[(1, 16 + n)]).module("/app/libspin.so", id=1) for n in (0, 1)]
    assert stack_groups(written(tmp_path, *ranks)) == [([0, 1], False)]


def test_how_a_rank_ended_decides_which_stack_counts(tmp_path):
    ranks = [rank_at(number, STEP) for number in range(5)]
    ranks[2].exception("KeyError", "", [LOSS], at_ns=5 * SECOND)
    ranks[3].snapshot().end(running=True, at_ns=5 * SECOND)
    ranks[4].end(exit=0, at_ns=5 * SECOND)
    assert sorted(ranks for ranks, _ in stack_groups(written(tmp_path, *ranks))) == [
        [0, 1],
        [2],
        [3],
    ]


def test_the_odd_worker_is_the_one_described_and_pids_are_in_order(tmp_path):
    workers = [
        killed(sample(idle(pid=pid), [LOSS if pid == 75 else STEP], pid))
        for pid in (76, 75, 74, 73)
    ]
    text = explain(written(tmp_path, *workers))
    assert "it was at loss (model.py:30), and pids 73-74, 76 at step" in text
    assert topic(text, "Groups")[0].startswith("pids 73-76: ")
    assert re.findall(r"\(pid (\d+)", text) == ["75"]


def test_a_jobs_verdict_names_the_exception_that_ended_a_rank(tmp_path):
    failed = idle(rank=0, world_size=2).exception("KeyError", "", [STEP], at_ns=2 * MS)
    rings = written(tmp_path, failed.end(exit=1, at_ns=3 * MS), killed(idle(rank=1, world_size=2)))
    assert "status 1, after KeyError in step (train.py:12)" in explain_json(rings)["headline"]


# --- Adding up. ---


def folded(rings, *options):
    result = cuflight("recover", rings, "-o", "-", "--format", "folded", *options)
    lines = dict(line.rsplit(" ", 1) for line in result.stdout.split("\n")[:-1])
    return {stack: int(weight) for stack, weight in lines.items()}, result.stderr


@pytest.fixture(scope="module")
def profiled(tmp_path_factory):
    ring = launch(offline.Ring(), "gemm", [LINEAR, LOSS, MAIN], 1, 300)
    launch(launch(ring, "add", [LOSS, MAIN], 2, 100), "sgd", [STEP, MAIN], 3, 50)
    ring.kernel("node", start_ns=3 * MS + 5000, end_ns=3 * MS + 5025, correlation=3, graph=1)
    launch(ring, "orphan", None, 4, 25)
    return written(tmp_path_factory.mktemp("profiled"), killed(sample(ring, [WAIT, MAIN])))


def test_gpu_time_by_line(profiled):
    assert [
        (row["name"], row["total_ns"], row["percent"], row["count"], row["top_operation"])
        for row in stats.report(profiled, "lines")["rows"]
    ] == [
        ("loss (model.py:30)", 400, 80, 2, "gemm"),
        ("step (train.py:12)", 75, 15, 2, "sgd"),
        ("[no stack]", 25, 5, 1, "orphan"),
    ]


def test_gpu_time_by_line_says_that_it_leaves_out_a_hung_kernel(tmp_path):
    ring = launch(launch(offline.Ring(), "done", [LOSS], 1, 300), "stuck", [LOSS], 2)
    rings = written(tmp_path, killed(ring))
    assert [row["count"] for row in stats.report(rings, "lines")["rows"]] == [1]
    assert "Left out: 1 operation with no completion seen" in stats.notes(rings, "lines")


def test_the_column_headed_line_has_the_lines_number(profiled):
    table = cuflight("stats", "-r", "lines", "--format", "csv", profiled).stdout
    first = next(csv.DictReader(io.StringIO(table)))
    assert (first["Line"], first["Launch Site"]) == ("30", "loss (model.py:30)")


def test_folded_stacks_of_gpu_time(profiled):
    weights, said = folded(profiled)
    assert "GPU time by launch site" in said
    assert weights == {
        "<module> (train.py:50);loss (model.py:30);Linear.forward (torch/nn/linear.py:5);gemm": 300,
        "<module> (train.py:50);loss (model.py:30);add": 100,
        "<module> (train.py:50);step (train.py:12);sgd": 50,
        "<module> (train.py:50);step (train.py:12);node": 25,
        "[no stack];orphan": 25,
    }


def test_a_light_ring_counts_the_launches_that_did_not_fail(tmp_path):
    ring = queue(queue(queue(offline.Ring(), "a", [STEP], 1), "a", [STEP], 2), "b", [LOSS], 3)
    queue(ring, "b", [LOSS], 4).driver(
        "cuLaunchKernel", start_ns=4 * MS, end_ns=4 * MS + 99, correlation=2**31 + 4, result=1
    )
    rings = written(tmp_path, ring)
    rows = stats.report(rings, "lines")["rows"]
    assert [(row["line"], row["count"], row["total_ns"]) for row in rows] == [
        (12, 2, None),
        (30, 1, None),
    ]
    weights, said = folded(rings)
    assert weights == {"step (train.py:12);a": 2, "loss (model.py:30);b": 1}
    assert "launches by site" in said


def test_with_no_sites_a_sample_stands_for_each_second_until_the_next(tmp_path):
    ring = (
        idle().stack([LOSS], thread=PID, start_ns=SECOND).stack([MAIN], thread=5, start_ns=SECOND)
    )
    ring.stack([STEP], thread=PID, start_ns=4 * SECOND)
    rings = written(tmp_path, killed(sample(ring, [STEP], since_ns=4 * SECOND)))
    weights, said = folded(rings)
    assert weights == {
        "loss (model.py:30)": 3,
        "step (train.py:12)": 2,
        "<module> (train.py:50)": 1,
    }
    assert "samples of every thread" in said and "--trace sites" in said
    assert stats.report(rings, "lines")["rows"] == []
    assert "--trace sites" in stats.notes(rings, "lines")


@pytest.mark.parametrize("has_samples", [True, False])
def test_sites_are_not_advised_for_a_ring_with_no_launches(tmp_path, has_samples):
    ring = offline.Ring().mark("start", start_ns=MS)
    weights, said = folded(written(tmp_path, killed(sample(ring, [STEP]) if has_samples else ring)))
    assert bool(weights) == has_samples and "--trace sites" not in said


def recover(rings, ending):
    cuflight("recover", rings, "-o", path := rings.parent / f"out{ending}")
    return path


def test_sqlite_joins_a_kernel_to_its_line(profiled):
    database = Database(recover(profiled, ".sqlite"))
    assert database.tuples(
        "SELECT function, line, sum(k.end - k.start) FROM CUPTI_ACTIVITY_KIND_KERNEL k"
        " JOIN CUFLIGHT_STACKS USING (correlationId) JOIN CUFLIGHT_FRAMES USING (stackId)"
        " WHERE isUserFrame GROUP BY 1, 2"
    ) == [("loss", 30, 400), ("step", 12, 75)]
    assert database.tuples(
        "SELECT end - start, function, owner FROM CUFLIGHT_STACKS JOIN CUFLIGHT_FRAMES"
        " USING (stackId) WHERE reason = 'sample' ORDER BY depth"
    ) == [(4 * SECOND, "Condition.wait", "system"), (4 * SECOND, "<module>", "user")]


def test_perfetto_has_an_instant_for_each_stack(profiled):
    found = pftrace.read(recover(profiled, ".pftrace")).of("stack")
    assert [(each.name, each.args["reason"], each.args.get("correlation")) for each in found] == [
        ("loss (model.py:30)", "launch", 1),
        ("loss (model.py:30)", "launch", 2),
        ("step (train.py:12)", "launch", 3),
        ("<module> (train.py:50)", "sample", None),
    ]
    assert found[1].args["frames"] == "loss (/app/model.py:30)\n<module> (/app/train.py:50)"


@pytest.fixture(scope="module")
def failed(tmp_path_factory):
    cause = "KeyError", "'x'", [LINEAR, LOSS]
    raised = idle().exception("ValueError", "a'\n\"b", [STEP, MAIN], at_ns=SECOND, cause=cause)
    raised.exception("Timeout", at_ns=2 * SECOND, outcome="logged").mark("on", start_ns=2 * SECOND)
    thrown = idle().crash(6, at_ns=3 * SECOND, exception_type="St9bad_alloc", exception_what="big")
    faulted = idle().crash(11, at_ns=4 * SECOND, code=1, address=0x18)
    faulted.stack([LOSS], reason="crash", thread=1, start_ns=4 * SECOND)
    rings = killed(raised), thrown.end(signal=6, at_ns=5 * SECOND)
    return written(
        tmp_path_factory.mktemp("failed"), *rings, faulted.end(signal=11, at_ns=5 * SECOND)
    )


ERRORS = [
    ("ended_program", "ValueError", "a'\n\"b", None, "step"),
    ("cause", "KeyError", "'x'", None, "loss"),
    ("logged", "Timeout", None, None, None),
    ("crash", "std::bad_alloc", "big", None, None),
    ("crash", "SIGSEGV", None, 0x18, "loss"),
]


def test_sqlite_has_crashes_and_exceptions(failed):
    query = (
        "SELECT outcome, type, message, e.address, function FROM CUFLIGHT_ERRORS e LEFT JOIN"
        " CUFLIGHT_FRAMES f ON e.stackId = f.stackId AND isUserFrame ORDER BY start, e.rowid"
    )
    assert Database(recover(failed, ".sqlite")).tuples(query) == ERRORS
    cuflight(
        "recover",
        failed,
        "--from",
        "1500ms",
        "--to",
        "3500ms",
        "-o",
        path := failed / "part.sqlite",
    )
    assert Database(path).tuples(query) == ERRORS[2:4]


def test_perfetto_has_crashes_and_exceptions(failed):
    found = pftrace.read(recover(failed, ".pftrace")).of("stack")
    errors = {each.name: each.args for each in found if "outcome" in each.args}
    assert {name: (args["outcome"], args.get("message")) for name, args in errors.items()} == {
        name: (outcome, message) for outcome, name, message, *_ in ERRORS
    }
    assert errors["ValueError"]["frames"] == "step (/app/train.py:12)\n<module> (/app/train.py:50)"
    assert errors["SIGSEGV"]["address"] == 0x18


def test_a_job_with_no_ranks_is_not_told_to_choose_one(tmp_path):
    text = cuflight("explain", written(tmp_path, *(killed(idle()) for _ in range(3)))).stdout
    assert "explain --pid N or --all" in text and "--rank" not in text


@pytest.mark.unsanitized
def test_top_says_where_the_threads_are(tmp_path):
    words = [sys.executable, stacks.SOURCES / "scenes.py", "threads"]
    with stacks.running(words, stacks.variables(tmp_path / "rings")) as process:
        process.stdout.readline()

        def row():
            screen = cuflight("top", "--once", tmp_path / "rings").stdout
            return [line.split() for line in screen.splitlines() if "block (scenes.py:" in line]

        assert sim.wait_for(lambda: [found for found in row() if found[3] == "8"], timeout_s=20)


# --- Users' text. ---

HOSTILE = "=a;b\x1b[2J'\"" + HOSTILE_NAMES[0]


@pytest.fixture(scope="module")
def hostile(tmp_path_factory):
    ring = launch(offline.Ring(), "k;\n1", [(HOSTILE, "/" + "d" * 300 + "/x;y.py", 1)], 1, 100)
    ring.exception(
        "E\x1b", "\x01\x1b[2J\u202e" + "m" * 900, [(HOSTILE, "\x1b.py", 1)], at_ns=2 * MS
    )
    ring.stderr("\x1b]0;title\x07\r\n", at_ns=MS).versions(nccl="\x1b[2J")
    return written(tmp_path_factory.mktemp("hostile"), ring.end(exit=1, at_ns=3 * MS))


def test_users_text_stays_text(hostile):
    for text in (
        explain(hostile),
        explain("--all", hostile),
        cuflight("stats", "-r", "lines", hostile).stdout,
    ):
        assert text.replace("\n", "").isprintable() and max(map(len, text.splitlines())) < 700
    ((stack, weight),) = folded(hostile)[0].items()
    assert (stack.count(";"), weight) == (1, 100) and stack.endswith(";k,\\x0a1")
    table = cuflight("stats", "-r", "lines", "--format", "csv", hostile).stdout
    assert list(csv.reader(io.StringIO(table)))[1][-1].startswith("'=a;b")
    stored = HOSTILE.replace("\x1b", "?")
    functions = Database(recover(hostile, ".sqlite")).column("SELECT function FROM CUFLIGHT_FRAMES")
    # The stack's, which the tracer cleans, and the exception's.
    assert functions == [stored, HOSTILE]
    ((weight, frame, _),) = page_data(write_report(hostile))["flame"]["stacks"]
    assert (weight, frame) == (100, [f"{stored} (x;y.py:1)", 0])


@pytest.mark.full
@pytest.mark.unsanitized
def test_the_flame_graph_in_a_browser(profiled, hostile):
    with browser.open_tab() as tab:

        def width(text):
            return tab.page.locator("#flame button", has_text=text).bounding_box()["width"]

        tab.page.goto(write_report(profiled).as_uri())
        assert width("gemm") / width("all") == pytest.approx(0.6, abs=0.01)
        assert tab.page.locator("#flame button", has_text="Linear").count() == 0
        tab.page.check("#flame-libraries")
        tab.page.locator("#flame button", has_text="loss").click()
        assert width("Linear") / width("all") == pytest.approx(0.75, abs=0.01)
        tab.page.goto(write_report(hostile).as_uri())
        assert "</script>" in tab.page.inner_text("#flame") and tab.page.title() != "owned"
        assert tab.errors == []
