"""However a program ends, it ends as it would have untraced, and its ring says how."""

import os
import time
from pathlib import Path
from signal import SIGABRT, SIGBUS, SIGHUP, SIGINT, SIGSEGV, SIGTERM

import pytest

from support import info, sim, twins
from support.twins import NO_DEADLINE, SHORT_DEADLINE, compare, process_steps, send, signal_steps

WORK = ["mark:start", "gpu:launch gemm"]
# Only a flush gives a kernel its times, so a kernel that has them proves one.
ONLY_BY_FLUSH = {"timing": "delivery"}
NO_TIMED_FLUSH = {"CUFLIGHT_FLUSH_INTERVAL": "0"}


@pytest.mark.parametrize(
    ("step", "status"),
    [("exit:0", 0), ("exit:259", 3), ("abort", -SIGABRT), ("raise:15", -SIGTERM)],
)
def test_own_ending_is_flushed_and_noted(tmp_path, step, status):
    traced = compare(
        tmp_path,
        signal_steps(*WORK, step),
        status,
        switches=ONLY_BY_FLUSH,
        env=NO_DEADLINE | NO_TIMED_FLUSH,
    )
    assert traced.ending == status
    assert traced.names("kernel") == ["gemm"]


@pytest.mark.parametrize("number", [SIGHUP, SIGINT, SIGTERM])
def test_request_to_end_is_flushed_and_noted(tmp_path, number):
    traced = compare(
        tmp_path,
        signal_steps(*WORK, "hang"),
        -number,
        when_ready=send(number),
        switches=ONLY_BY_FLUSH,
        env=NO_DEADLINE | NO_TIMED_FLUSH,
    )
    assert traced.ending == -number
    assert traced.process["ending"]["flushed"]
    assert traced.names("kernel") == ["gemm"]


@pytest.mark.parametrize(
    ("step", "number"),
    [("segfault", SIGSEGV), ("bus_error", SIGBUS), ("overflow", SIGSEGV), ("raise:11", SIGSEGV)],
)
def test_crash_is_noted(tmp_path, step, number):
    traced = compare(tmp_path, signal_steps(*WORK, step, "say:survived"), -number)
    assert traced.ending == -number
    assert traced.names() == ["start"]


@pytest.mark.parametrize(
    ("step", "status"),
    [
        ("_exit:4", 4),
        # ASan gives every thread a signal stack.
        pytest.param("overflow:thread", -SIGSEGV, marks=pytest.mark.unsanitized),
    ],
)
def test_ending_that_no_handler_sees_is_not_invented(tmp_path, step, status):
    traced = compare(tmp_path, signal_steps(*WORK, step), status)
    assert traced.ending is None
    assert traced.process["kinds"]["kernel"] == 1


def test_exec_leaves_a_ring_for_each_program(tmp_path):
    traced = compare(tmp_path, process_steps(*WORK, "exec:mark:second"), 5)
    first, second = sorted(traced.processes, key=lambda process: process["started_ns"])
    assert first["pid"] == second["pid"]
    assert first["ending"]["replaced"]
    assert second["ending"]["status"] == 5
    assert traced.names() == ["start", "second"]


@pytest.mark.parametrize("flush", ["waits", "stalls"])
def test_exit_while_other_threads_launch(tmp_path, flush):
    steps = process_steps(*WORK, "busy:launch busy", "exit:7")
    traced = compare(tmp_path, steps, 7, switches={"flush": flush}, env=NO_DEADLINE)
    assert traced.ending == 7
    assert "gemm" in traced.names("kernel")


@pytest.mark.parametrize("attempt", range(5))
def test_signal_inside_cupti_or_the_tracer(tmp_path, attempt):
    traced = compare(tmp_path, signal_steps("launch_for_ever"), -SIGTERM, when_ready=send(SIGTERM))
    assert traced.ending == -SIGTERM
    assert traced.process["kinds"]["kernel"] > 100


def test_signal_that_lands_on_cuptis_worker(tmp_path):
    def signal_worker(process):
        def find():
            tasks = Path(f"/proc/{process.pid}/task").iterdir()
            return [task for task in tasks if (task / "comm").read_text() == "cupti-worker\n"]

        # A signal to the process that names one of its threads goes to that thread if it can.
        os.kill(int(sim.wait_for(find)[0].name), SIGTERM)

    steps = signal_steps(*WORK, "hang")
    traced = twins.run(tmp_path, steps, when_ready=signal_worker, env=NO_TIMED_FLUSH | NO_DEADLINE)
    assert traced.status == traced.ending == -SIGTERM
    assert traced.process["ending"]["flushed"]


def test_signal_that_is_put_off_still_arrives_if_its_thread_then_blocks_it(tmp_path):
    def signal_while_it_spins(process):
        def user_ticks():
            return Path(f"/proc/{process.pid}/task/{process.pid}/stat").read_text().split()[13]

        at_first = user_ticks()
        deadline = time.monotonic() + 1  # a busy machine can make it stop spinning early
        sim.wait_for(lambda: user_ticks() != at_first or time.monotonic() > deadline)
        process.send_signal(SIGTERM)

    traced = twins.run(
        tmp_path,
        signal_steps("gpu:launch slow duration_ns=500000000", f"block_after_a_delay:{SIGTERM:d}"),
        when_ready=signal_while_it_spins,
        switches={"flush": "waits"},
        env=NO_TIMED_FLUSH | NO_DEADLINE,
    )
    assert traced.status == traced.ending == -SIGTERM


def test_nvtx_in_a_handler_that_interrupts_nvtx(tmp_path):
    traced = compare(tmp_path, signal_steps("mark:start", "annotate_under_fire:100000"))
    assert traced.names().count("loop") == 100000
    assert traced.process["records"]["unfinished"] == 0


def test_signal_to_a_vfork_child_leaves_the_parent_alone(tmp_path):
    traced = compare(tmp_path, signal_steps(*WORK, "signal_vfork:15", "exit:2"), 2)
    assert traced.ending == 2
    assert traced.process["ending"]["last_signal"] is None


ENDINGS = pytest.mark.parametrize(("step", "status"), [("exit:3", 3), ("raise:15", -SIGTERM)])


@ENDINGS
def test_flush_that_hangs(tmp_path, step, status):
    steps = signal_steps(*WORK, step)
    traced = compare(tmp_path, steps, status, switches={"flush": "hangs"}, env=SHORT_DEADLINE)
    assert traced.ending == status
    assert not traced.process["ending"]["flushed"]
    assert traced.process["kinds"]["kernel"] == 1


@pytest.mark.parametrize("flush", ["prompt", "waits"])
def test_signal_behind_a_kernel_that_never_ends(tmp_path, flush):
    steps = signal_steps("gpu:launch stuck duration_ns=never", "say:ready", "gpu:sync")
    options = {"switches": {"flush": flush}, "env": SHORT_DEADLINE}
    traced = compare(tmp_path, steps, -SIGINT, when_ready=send(SIGINT), **options)
    assert traced.ending == -SIGINT
    assert traced.names("untimed") == ["stuck"]


@ENDINGS
@pytest.mark.parametrize("handler", [[], ["reraise:11"]], ids=["plain", "crash_handler"])
@pytest.mark.parametrize(
    ("switches", "word"),
    [
        ({"flush": "fails"}, "failed"),
        ({"flush": "crashes"}, "crashed"),
        ({"flush": "prompt", "forced": "crashes"}, "crashed"),
    ],
    ids=["fails", "crashes", "forced_crashes"],
)
def test_last_flush_that_goes_wrong(tmp_path, step, status, handler, switches, word):
    steps = signal_steps(*handler, "gpu:launch stuck duration_ns=never", step)
    traced = compare(tmp_path, steps, status, quiet=False, switches=switches, env=NO_TIMED_FLUSH)
    (line,) = traced.said
    assert word in line
    assert line.removeprefix(twins.PREFIX) in traced.process["warnings"]
    assert traced.ending == status


@ENDINGS
def test_other_thread_that_crashes_in_the_last_flush(tmp_path, step, status):
    steps = signal_steps(*WORK, "fault_later", step)
    env = NO_TIMED_FLUSH | SHORT_DEADLINE
    assert compare(tmp_path, steps, status, switches={"flush": "hangs"}, env=env).ending == status


@pytest.mark.unsanitized  # it takes over 10 s
def test_an_exit_that_is_stuck_after_a_crash_in_cupti_is_cut_short_and_says_so(tmp_path):
    script = sim.Script().exit_handler().launch("step").sync().exit(3).hang()
    env = NO_TIMED_FLUSH | {"CUFLIGHT_EXIT_TIMEOUT": "1s"}
    run = sim.run(tmp_path, script, 3, switches={"flush": "crashes"}, env=env)
    (process,) = info(run.rings)
    assert "cuflight ended the program" in process["warnings"][-1]


def test_timed_flush_that_crashes(tmp_path):
    def await_crash(_):
        sim.wait_for(lambda: "crashed" in (tmp_path / "stderr").read_text())

    steps = signal_steps(*WORK, "wait", "mark:after", "exit:3")
    traced = twins.run(tmp_path, steps, when_ready=await_crash, switches={"flush": "crashes"})
    assert traced.status == traced.ending == 3
    assert traced.names() == ["start", "after"]
