"""`cuflight detail`: a process in light mode attaches CUPTI for a while, and gives it back."""

import os
import re
import signal
import struct
import subprocess
from collections import Counter
from contextlib import contextmanager
from pathlib import Path

import pytest

from support import CUFLIGHT, ROOT, cuflight, environment, info, libcuda, sim, snapshots, stats
from support.postmortem import postmortem
from support.rings import CONTROL, KERNEL, UNFINISHED, UNTIMED, Reading, region, ring_of
from support.sim import wait_for
from support.tables import recover_sqlite
from support.twins import FORKS_WITH_THREADS

MS = 10**6
DRIVER, MEMORY, QUEUED = 5, 8, 12
READY, RECORDING, DRAINING, BROKEN = 1, 2, 3, 4
SERVED_AT, STATE_AT, REQUEST_AT = 2576, 2584, 4080
TAKEN = 39  # CUPTI_ERROR_MULTIPLE_SUBSCRIBERS_NOT_SUPPORTED
FREE = "is in light mode again, and CUPTI is free"


class Script(libcuda.Script):
    def step(self):
        """Stands still until the test calls `advance`."""
        return self.ready().wait()


def started():
    return Script().launch("before").sync().step()


def advance(run):
    run.proceed()
    run.expect()


def finish(run):
    run.proceed()
    assert run.wait() == 0, run.stderr


@contextmanager
def light(folder, script, *options, **settings):
    """Plays the script up to its first step."""
    record = [CUFLIGHT, "record", "--mode", "light", "--size", "4M", "--flush-interval", "40ms"]
    with libcuda.start(folder, script, prefix=[*record, *options, "--"], **settings) as run:
        run.expect()
        yield run


@contextmanager
def control_page(run):
    """The ring's descriptor, and the page's offset."""
    with ring_of(run).open("r+b", buffering=0) as file:
        yield file.fileno(), region(file.read(4096), CONTROL).start


def state(run):
    with control_page(run) as (descriptor, page):
        return struct.unpack("<I", os.pread(descriptor, 4, page + STATE_AT))[0]


def await_state(run, wanted):
    wait_for(lambda: state(run) == wanted)


def begin(run):
    cuflight("detail", run.rings, "--for", "1h", "--timeout", "0")
    await_state(run, RECORDING)


def end(run):
    assert FREE in cuflight("detail", run.rings, "--for", "0").stderr


def reading(run):
    return Reading(ring_of(run))


def periods(run):
    return [source for source in info(run.rings)[0]["sources"] if source["name"] == "cupti"]


def has_cupti(run):
    return "libcupti" in Path(f"/proc/{run.pid}/maps").read_text()


def test_only_the_periods_have_times_and_the_light_log_has_everything(tmp_path):
    script = started()
    for name in "first", "between", "second", "after":
        script.launch(name).copy("HtoD", bytes=64).allocate(
            bytes=8, address=len(name)
        ).sync().step()
    with light(tmp_path, script, "--trace", "memory") as run:
        assert not has_cupti(run)
        for _ in range(2):
            begin(run)
            advance(run)
            end(run)
            advance(run)
        finish(run)
    ring = reading(run)
    assert [(k.name, k.flags, k.end_ns - k.start_ns) for k in ring.of(KERNEL)] == [
        ("first", 0, 5000),
        ("second", 0, 5000),
    ]
    assert list(filter(None, ring.names(QUEUED))) == "before first between second after".split()
    calls = Counter(ring.names(DRIVER))
    made = Counter(call.name for call in run.truth("driver"))
    assert calls["cuStreamSynchronize"] == made["cuStreamSynchronize"] == 5
    assert calls["cuMemAlloc_v2"] == made["cuMemAlloc_v2"] >= 4
    assert len(ring.of(MEMORY)) == len({record.details for record in ring.of(MEMORY)}) >= 4
    for period, kernel in zip(periods(run), ring.of(KERNEL), strict=True):
        assert period["from_ns"] < kernel.start_ns < period["to_ns"]
    assert ring.warnings == []


def test_the_command_waits_and_says_what_remains_and_a_profiler_can_follow(tmp_path):
    script = started().rival("subscribe", expect=0).rival("start").launch("theirs").sync()
    script.rival("stop").rival("unsubscribe").step().launch("ours").sync().step()
    with light(tmp_path, script) as run:
        said = cuflight("detail", run.rings, "--for", "50ms").stderr
        assert FREE in said and "CUPTI stays loaded" in said and "has not run on a GPU" in said
        advance(run)
        begin(run)
        advance(run)
        finish(run)
    # The profiler left its own clock in CUPTI.
    ring, (truth,) = reading(run), [k for k in run.truth("kernel") if k.name == "ours"]
    (kernel,) = ring.of(KERNEL)
    assert kernel.name == "ours" and abs(kernel.start_ns - truth.start_ns) < 100 * MS
    assert ring.warnings == []


def test_the_existing_devices_contexts_and_streams_are_dumped(tmp_path):
    script = Script().launch("old", stream=9, internal=1).step()
    with light(tmp_path, script) as run:
        cuflight("detail", run.rings, "--for", "1ms")
        finish(run)
    # Light mode saw no call on that stream, so only CUPTI can have described it.
    assert 9 in recover_sqlite(run.rings).column("SELECT streamId FROM TARGET_INFO_CUDA_STREAM")


def test_the_process_ends_the_period_when_the_command_is_killed(tmp_path):
    with light(tmp_path, started().rival("subscribe", expect=0)) as run:
        words = [CUFLIGHT, "detail", run.rings, "--for", "300ms"]
        with subprocess.Popen(words, env=environment(), stderr=subprocess.PIPE) as command:
            assert b"records in full for 300 ms" in command.stderr.readline()
            command.kill()
        wait_for(lambda: periods(run)[0]["to_ns"])
        await_state(run, READY)
        finish(run)


def test_a_call_that_spans_either_edge_has_one_record(tmp_path):
    script = started()
    for _ in range(2):
        script.launch("long", duration_ns=400 * MS).sync().step()
    with light(tmp_path, script) as run:
        for edge in begin, end:
            run.proceed()
            run.wait_until_inside("cuStreamSynchronize")
            edge(run)
            run.expect()
        finish(run)
    ring = reading(run)
    assert ring.names(DRIVER).count("cuStreamSynchronize") == 3
    # The second kernel was in flight at the end, and has its times all the same.
    assert [(k.flags, k.end_ns - k.start_ns) for k in ring.of(KERNEL)] == [(0, 400 * MS)]


def test_a_hang_keeps_cupti_and_its_evidence_and_the_wait_is_open_once(tmp_path):
    script = started().launch("stuck", duration_ns=libcuda.NEVER).sync().ready().hang()
    with light(tmp_path, script) as run:
        begin(run)
        advance(run)
        said = cuflight("detail", run.rings, "--for", "0", "--timeout", "300ms", status=1).stderr
        await_state(run, DRAINING)
        assert "keeps CUPTI until the GPU has finished" in said
        wait_for(lambda: "stuck" in reading(run).names(KERNEL))
        run.kill()
    ring = reading(run)
    assert [k.flags & UNTIMED for k in ring.of(KERNEL)] == [UNTIMED]
    assert [c.name for c in ring.of(DRIVER) if c.flags & UNFINISHED] == ["cuStreamSynchronize"]
    assert "stuck" in cuflight("explain", run.rings).stdout


@pytest.mark.parametrize("ending", ["exit", "kill"])
def test_the_process_may_end_inside_a_period(tmp_path, ending):
    with light(tmp_path, started().launch("last").sync().step()) as run:
        words = [CUFLIGHT, "detail", run.rings, "--for", "1h"]
        with subprocess.Popen(words, env=environment(), stderr=subprocess.PIPE) as command:
            await_state(run, RECORDING)
            advance(run)
            run.wait_until_timed()
            wait_for(lambda: reading(run).names(KERNEL) == ["last"])
            finish(run) if ending == "exit" else run.kill()
            assert b"has ended; its ring has the detail" in command.stderr.read()
        assert command.returncode == 0
    ring = reading(run)
    assert (ring.names(KERNEL), ring.warnings) == (["last"], [])


def test_a_pause_applies_inside_a_period_and_refuses_a_new_one(tmp_path):
    script = started()
    for name in "paused", "resumed", "after":
        script.launch(name).sync().step()
    with light(tmp_path, script) as run:
        begin(run)
        cuflight("pause", run.rings)
        advance(run)
        cuflight("resume", run.rings)
        advance(run)
        cuflight("pause", run.rings)
        end(run)
        assert "recording is paused" in cuflight("detail", run.rings, status=1).stderr
        cuflight("resume", run.rings)
        advance(run)
        finish(run)
    assert reading(run).names(KERNEL) == ["resumed"]


def test_a_failure_is_explained_once(tmp_path):
    script = started().allocate(bytes=1 << 40, result=sim.OUT_OF_MEMORY).step()
    with light(tmp_path, script) as run:
        begin(run)
        advance(run)
        finish(run)
    process = postmortem(run.rings)
    assert process["first_error"] and not process.get("failed_allocation")


def test_light_modes_own_calls_are_not_taken_for_the_programs(tmp_path):
    script = started().launch("new", stream=9, library=1).launch("newer", stream=9).sync(stream=9)
    with light(tmp_path, script.step(), switches={"write_result": 801}) as run:
        begin(run)
        advance(run)
        finish(run)
    assert any(call.name.startswith("cuStreamWriteValue32") for call in run.truth("driver"))
    assert not any("WriteValue" in name for name in reading(run).names(DRIVER))
    assert not postmortem(run.rings)["first_error"]


def test_the_list_of_light_modes_own_calls_is_whole():
    made = re.findall(r' X\((\w+), "', (ROOT / "src/tracer/sources/light/driver.h").read_text())
    listed = re.findall(r'[" ]cu([A-Z]\w+)', (ROOT / "src/cuda/light_mode_calls.h").read_text())
    assert len(made) > 20 and set(made) <= set(listed)


@pytest.mark.parametrize("obstacle", ["missing", "taken"])
def test_cupti_that_cannot_be_had_is_a_clear_error_and_light_mode_goes_on(tmp_path, obstacle):
    script = Script().launch("before").rival("subscribe").step().launch("after").sync()
    (tmp_path / "gone.so").touch()
    env = {"CUFLIGHT_CUPTI": tmp_path / "gone.so"} if obstacle == "missing" else {}
    cause = "cannot load CUFLIGHT_CUPTI" if obstacle == "missing" else "came first"
    with light(tmp_path, script, env=env) as run:
        (tmp_path / "gone.so").unlink()
        for _ in range(2):
            assert cause in cuflight("detail", run.rings, status=1).stderr
        finish(run)
    ring = reading(run)
    assert ring.names(QUEUED) == ["before", "after"] and periods(run) == []
    assert len(ring.warnings) == 1 and "light mode goes on" in ring.warnings[0]
    assert cause not in (info(run.rings)[0]["no_gpu_reason"] or "")


def test_a_profiler_that_breaks_in_ends_the_period_and_a_later_one_works(tmp_path):
    script = started().rival("subscribe", expect=TAKEN).rival("start").step()
    script.launch("theirs").sync().step().rival("stop").step().launch("ours").sync().step()
    with light(tmp_path, script) as run:
        begin(run)
        # This flushes. With no buffer of ours out, records can go only to the rival.
        cuflight("snapshot", run.rings)
        advance(run)
        advance(run)
        await_state(run, READY)
        advance(run)
        begin(run)
        advance(run)
        finish(run)
    ring = reading(run)
    assert ring.names(KERNEL)[-1] == "ours"
    assert len(ring.warnings) == 1 and "took over" in ring.warnings[0]


@pytest.mark.parametrize(
    ("script", "options", "reason"),
    [
        (started(), ["--mode", "full"], "is in full mode"),
        (Script().mark("no CUDA yet").step(), [], "has not started CUDA"),
    ],
    ids=["full", "no CUDA"],
)
def test_a_process_that_cannot_be_asked_is_named(tmp_path, script, options, reason):
    with light(tmp_path, script, *options) as run:
        assert reason in cuflight("detail", run.rings, status=1).stderr
        finish(run)
    assert "no process that was named" in cuflight("detail", run.rings, status=1).stderr


@pytest.mark.parametrize("length", ["25h", "soon"])
def test_a_bad_length_is_refused(tmp_path, length):
    assert "--for" in cuflight("detail", tmp_path, "--for", length, status=2).stderr


@FORKS_WITH_THREADS
def test_cuptis_threads_take_no_signals_and_a_forked_child_leaves_it_alone(tmp_path):
    script = started().launch("parent").sync().fork().mark("child").end_fork().step()
    with light(tmp_path, script) as run:
        begin(run)
        advance(run)

        def worker_blocks_sigterm():
            statuses = [path.read_text() for path in Path(f"/proc/{run.pid}/task").glob("*/status")]
            (worker,) = [status for status in statuses if "cupti-worker" in status]
            return int(re.search(r"SigBlk:\s*(\w+)", worker)[1], 16) >> (signal.SIGTERM - 1) & 1

        wait_for(worker_blocks_sigterm)
        end(run)
        finish(run)
    sources = sorted([s["name"] for s in process["sources"]] for process in info(run.rings))
    assert ["cupti" in names for names in sources] == [False, True]


def test_finalising_is_off_unless_asked_for(tmp_path):
    script = started().launch("one").sync().step().launch("two").sync().step()
    with light(tmp_path / "off", script, switches={"finalize": "crashes"}) as run:
        assert FREE in cuflight("detail", run.rings, "--for", "1ms").stderr
    with light(tmp_path / "on", script.rival("subscribe", expect=0), "--detail-finalize") as run:
        for _ in range(2):
            begin(run)
            advance(run)
            end(run)
        assert "CUPTI is finalised" in cuflight("detail", run.rings, "--for", "1ms").stderr
        finish(run)
    assert reading(run).names(KERNEL) == ["one", "two"]


@pytest.mark.unsanitized  # the sanitizer takes the fault
@pytest.mark.parametrize("switch", ["finalize", "flush"])
def test_the_program_survives_a_crash_of_cupti_which_is_not_used_again(tmp_path, switch):
    script = started().launch("after").sync()
    with light(tmp_path, script, "--detail-finalize", switches={switch: "crashes"}) as run:
        for _ in range(2):
            assert "CUPTI crashed" in cuflight("detail", run.rings, "--for", "1ms", status=1).stderr
        assert state(run) == BROKEN
        finish(run)
    assert "after" in reading(run).names(QUEUED)
    assert [bool(period["to_ns"]) for period in periods(run)] == [True]


def test_a_stuck_cupti_holds_up_neither_the_command_nor_the_exit(tmp_path):
    with light(tmp_path, started(), "--exit-timeout", "100ms", switches={"flush": "hangs"}) as run:
        result = cuflight("detail", run.rings, "--for", "1ms", "--timeout", "300ms", status=1)
        assert "CUPTI is s" in result.stderr or "keeps CUPTI" in result.stderr
        finish(run)


def test_periods_are_refused_once_the_ring_cannot_list_them(tmp_path):
    with light(tmp_path, started(), "--flush-interval", "4ms") as run:
        with control_page(run) as (descriptor, page):
            for count in range(1, 1000):
                request = struct.pack("<Q", count << 32 | 1)
                os.pwrite(descriptor, request, page + REQUEST_AT)
                done = request + struct.pack("<I", READY)
                wait_for(lambda done=done: os.pread(descriptor, 12, page + SERVED_AT) == done)
                if os.pread(descriptor, 1, page + SERVED_AT + 16) != b"\0":
                    break
        assert "no room to list another period" in cuflight("detail", run.rings, status=1).stderr
        finish(run)
    listed = periods(run)
    assert len(listed) == count - 1 > 200 and all(period["to_ns"] for period in listed)
    assert len(reading(run).warnings) == 1


def test_a_trigger_begins_a_period_which_gets_its_own_snapshot(tmp_path):
    script = started()
    with script.loop(), script.range("step"):
        script.launch("gemm", duration_ns=20 * MS).sync()
    options = ["--snapshot-on", "step>10ms", "--detail-on-trigger", "200ms"]
    with light(tmp_path, script, *options) as run:
        run.proceed()

        def of_period():
            notes = {path: snapshots.note(path) for path in snapshots.saved(run.rings)}
            return [path for path, note in notes.items() if "period of detail" in str(note)]

        (saved, *_) = wait_for(of_period)
        # The trigger rests, however many steps are slow.
        wait_for(lambda: info(run.rings)[0]["triggers"][0]["held_back"] > 15)
        run.kill()
    assert 1 <= len(periods(run)) <= info(run.rings)[0]["triggers"][0]["fired"]
    assert stats.by_name(saved, "kernels")["gemm"]["count"] >= 1


def test_the_time_between_two_periods_is_no_gap(tmp_path):
    script = started().launch("one").sync().step().sleep(duration_ns=20 * MS).step()
    with light(tmp_path, script.launch("two").sync().step(), "--snapshot-on", "gap>10ms") as run:
        for _ in range(2):
            begin(run)
            advance(run)
            end(run)
            if len(periods(run)) == 1:
                advance(run)
        finish(run)
    (trigger,) = info(run.rings)[0]["triggers"]
    assert reading(run).names(KERNEL) == ["one", "two"]
    assert trigger["matched"] and trigger["fired"] == 0
