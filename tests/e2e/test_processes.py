"""Forks, threads, daemons and plug-ins work as they do untraced."""

import sys
from collections import Counter

import pytest

from support import info, program, twins
from support.twins import FORKS_WITH_THREADS, NO_DEADLINE, compare, process_steps

WORK = ["mark:start", "gpu:launch gemm"]
PLUG_IN = program("libannotator.so")


def kept_by_age(traced):
    ordered = sorted(traced.processes, key=lambda process: process["started_ns"])
    return [process["records"]["kept"] for process in ordered]


@FORKS_WITH_THREADS
@pytest.mark.parametrize("fork", ["fork", "_Fork"])
def test_child_gets_a_ring_of_its_own(tmp_path, fork):
    traced = compare(tmp_path, process_steps("mark:start", fork, "mark:child"))
    assert traced.names() == ["start", "child", "parent"]
    assert kept_by_age(traced) == [2, 1]
    assert [process["ending"]["status"] for process in traced.processes] == [0, 0]


@FORKS_WITH_THREADS
@pytest.mark.parametrize("fork", ["fork", "_Fork"])
def test_child_does_not_flush_its_parents_cupti(tmp_path, fork):
    traced = compare(tmp_path, process_steps(*WORK, fork, "exit:0"), env=NO_DEADLINE)
    assert traced.ending == 0
    assert traced.names("kernel") == ["gemm"]


@FORKS_WITH_THREADS
def test_fork_loop_in_a_busy_program(tmp_path):
    steps = process_steps(*WORK, "busy:launch busy", "forks:200", "stop")
    traced = compare(tmp_path, steps, env={"CUFLIGHT_SIZE": "16M"})
    assert kept_by_age(traced)[1:] == [1] * 20
    assert not any(process["damaged_blocks"] for process in traced.processes)


@FORKS_WITH_THREADS
@pytest.mark.parametrize(("handler", "kept"), [("atfork", [2, 1]), ("atfork:handler", [2, 2])])
def test_earlier_fork_handler_keeps_what_it_made(tmp_path, handler, kept):
    steps = process_steps(handler, "mark:start", "fork", "check_atfork", "mark:child")
    assert kept_by_age(compare(tmp_path, steps)) == kept


@FORKS_WITH_THREADS
@pytest.mark.parametrize(("child", "said"), [("fork", "orphan\n"), ("share_memory", "")])
def test_ring_does_not_look_running_while_a_child_lives_on(tmp_path, child, said):
    def kill_parent(process):
        process.kill()
        process.wait()
        assert [ring["ending"]["how"] for ring in info(tmp_path / "rings")] == ["unknown"]

    steps = process_steps("mark:start", child, "wait", "say:orphan")
    assert twins.run(tmp_path, steps, when_ready=kill_parent).stdout == f"ready\n{said}"


POOL = """
import ctypes, multiprocessing, sys

def annotate():
    ctypes.CDLL(sys.argv[2]).annotate()

if __name__ == "__main__":
    annotate()
    workers = [multiprocessing.get_context(sys.argv[1]).Process(target=annotate) for _ in "ab"]
    for worker in workers:
        worker.start()
    for worker in workers:
        worker.join()
        print(worker.exitcode)
"""


@pytest.mark.unsanitized
@pytest.mark.parametrize("method", ["fork", "forkserver", "spawn"])
def test_multiprocessing(tmp_path, method):
    (tmp_path / "pool.py").write_text(POOL)
    traced = compare(tmp_path, [sys.executable, "-W", "ignore", "pool.py", method, PLUG_IN])
    assert traced.stdout == "0\n0\n"
    assert kept_by_age(traced) == [1, 1, 1]


def test_daemon_that_reuses_every_descriptor(tmp_path):
    # The ring has to grow, and the tracer has a warning to give.
    steps = process_steps(*WORK, "reuse_descriptors:data", "gpu:cupti_fatal", "flood:200000")
    traced = compare(tmp_path, steps)
    assert (tmp_path / "data").stat().st_size == 0
    assert traced.process["kinds"]["mark"] == 200001
    assert any("fatal error" in warning for warning in traced.process["warnings"])


def test_tracer_takes_no_descriptor_number(tmp_path):
    assert compare(tmp_path, process_steps(*WORK, "next_descriptor")).stdout == "3\n"


@FORKS_WITH_THREADS
def test_relative_output_stays_put_after_chdir(tmp_path):
    (tmp_path / "elsewhere").mkdir()
    steps = process_steps("mark:start", "chdir:elsewhere", "fork", "flood:100000")
    traced = compare(tmp_path, steps, env={"CUFLIGHT_OUTPUT": "rings"})
    assert kept_by_age(traced) == [2, 100000]
    assert not list((tmp_path / "elsewhere").iterdir())


def test_dlclose_of_the_only_nvtx_user(tmp_path):
    steps = process_steps(*[f"plug_in:{PLUG_IN}"] * 3, "raise:15")
    traced = compare(tmp_path, steps, -15)
    assert traced.names() == ["plug-in"] * 3
    assert traced.ending == -15


@pytest.mark.unsanitized  # the leak checker cannot stop a main thread that has left
@pytest.mark.parametrize("work", [WORK[:1], WORK], ids=["nvtx", "cuda"])
def test_main_thread_that_leaves_by_pthread_exit(tmp_path, work):
    traced = compare(tmp_path, process_steps(*work, "pthread_exit"))
    assert traced.stdout == "exit handler\nbuffered\n"
    assert traced.names() == ["start", "last"]
    assert traced.ending == 0


@pytest.mark.unsanitized
def test_ten_thousand_short_lived_threads(tmp_path):
    traced = compare(tmp_path, process_steps("short_threads:10000"))
    assert traced.names() == ["brief"] * 10000
    assert traced.process["records"]["dropped"] == 0


@pytest.mark.parametrize("buffers", ["shared", "thread"])
def test_five_hundred_live_threads(tmp_path, buffers):
    steps = process_steps(*WORK, "live_threads:500")
    traced = compare(tmp_path, steps, switches={"buffers": buffers}, env=NO_DEADLINE)
    assert Counter(traced.names()) == {"start": 1, "alive": 500, "inner": 10000}
    assert Counter(traced.names("kernel")) == {"gemm": 1, "each": 500}


def test_errno_and_cancellation_are_untouched(tmp_path):
    traced = compare(tmp_path, process_steps("cancelled"), env={"CUFLIGHT_SIZE": "4M"})
    assert traced.process["records"]["kept"] == 100000
