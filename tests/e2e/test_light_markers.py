"""Markers and the program's own waits show how far each stream got, and never disturb it."""

import random
import signal
import sys

import pytest

from support import ROOT, cuflight, info, libcuda, light, sim
from support.libcuda import BEFORE_PROGRAMMATIC, CAPTURED, FINISHED, NEVER, Script
from support.light import KERNEL, Log

NO_MARKERS = "--marker-budget", "0"
EVERY_LAUNCH = "--marker-budget", "100%"
PAUSE_NS = 100_000  # in which the largest budget earns a marker many times over


def outstanding(sample):
    return max(sample.marked, sample.polled, sample.awaited) > sample.finished


def random_work(seed):
    """Kernels with names of their own, on two threads and three streams. One of them never ends."""
    chance, script = random.Random(seed), Script()
    culprit = chance.randrange(20, 120)
    for number in range(150):
        stream = chance.choice((7, 9, 10))
        duration_ns = NEVER if number == culprit else chance.randrange(1000, 50_000)
        script.thread(chance.randrange(2)).launch(
            f"k{number}", stream=stream, duration_ns=duration_ns
        )
        step = chance.random()
        if step < 0.1:
            script.record_event(event=1, stream=stream).wait_event(event=1, stream=9)
        elif step < 0.2 and number < culprit:
            script.sync(stream=stream)
        elif step < 0.3:
            script.sleep(duration_ns=500_000)
    return script.sync_device().ready().hang(), f"k{culprit}"


@pytest.mark.parametrize("seed", range(6))
def test_nothing_is_called_finished_that_was_not_and_nothing_stuck_that_was_not(tmp_path, seed):
    script, culprit = random_work(seed)
    with light.start(tmp_path, script, streams=libcuda.STREAMS[seed % 2]) as run:
        run.expect("ready")
        run.wait_until_settled()
        settled = len(Log(run.rings).of("progress"))
        sim.wait_for(lambda: len(Log(run.rings).of("progress")) > settled + 6)
        run.kill()
    log = Log(run.rings)
    assert log.kernel_names() == [kernel.name for kernel in run.truth("kernel")]
    never_finished = {k.name for k in run.truth("kernel") if not k.progress & FINISHED}
    assert culprit in never_finished <= {op.name for op in log.unfinished()}
    stuck_streams = {w.stream for w in run.truth("write") if not w.progress & FINISHED}
    assert {s.stream for s in log.progress if s.marked > s.finished} == stuck_streams


def test_with_a_marker_at_each_launch_the_window_is_one_kernel(tmp_path):
    script = Script()
    for name, duration_ns in ("fine", 5000), ("fine", 5000), ("stuck", NEVER), ("fine", 5000):
        script.launch(name, duration_ns=duration_ns).sleep(duration_ns=PAUSE_NS)
    with light.start(tmp_path, script.ready().hang(), *EVERY_LAUNCH) as run:
        run.expect("ready")
        log = light.wait_until_still(run)
    (sample,) = log.progress
    assert (sample.issued, sample.finished, sample.marked) == (4, 2, 3)
    assert [op.marked for op in log.queued()] == [0, 1, 1, 1]


def test_an_unmarked_tail_is_not_outstanding(tmp_path):
    script = Script().launch("first").launch("tail", duration_ns=NEVER).ready().hang()
    with light.start(tmp_path, script) as run:
        run.expect("ready")
        run.wait_until_settled()
        assert run.kill(signal.SIGTERM) == -signal.SIGTERM
    (sample,) = Log(run.rings).progress
    assert (sample.issued, sample.finished, sample.still_ns) == (2, 1, 0)
    assert not outstanding(sample)


@pytest.mark.parametrize(
    "wait",
    [
        Script().sync(),
        Script().sync_device(),
        Script().record_event(event=1).sync_event(event=1),
        Script().thread(1).sync(),
        Script().thread(1).record_event(event=1).sync_event(event=1),
        Script().copy("DtoH", bytes=8, api="cuMemcpyDtoH"),
    ],
)
def test_a_wait_that_succeeds_is_a_free_marker(tmp_path, wait):
    run = light.run(tmp_path, f"launch a\nlaunch b\n{wait}thread 0\nlaunch c\n", *NO_MARKERS)
    assert [op.name for op in Log(run.rings).unfinished()] == ["c"]
    assert run.truth("write") == []


@pytest.mark.parametrize(
    ("wait", "evidence"),
    [
        ("sync\n", {"awaited": 1, "stream_waits": 1}),
        ("sync_device\n", {"awaited": 1, "context_waits": 1}),
        ("copy DtoH bytes=8 memory_kind=1 api=cuMemcpyDtoH\n", {"awaited": 2, "stream_waits": 1}),
        ("repeat 0\nquery_event event=1\nsleep duration_ns=5000000\nend\n", {"polled": 1}),
    ],
)
def test_a_thread_that_waits_or_polls_shows_a_stream_standing_still(tmp_path, wait, evidence):
    script = Script().launch("stuck", duration_ns=NEVER).record_event(event=1).ready()
    with light.start(tmp_path, f"{script}{wait}hang\n", *NO_MARKERS) as run:
        run.expect("ready")
        (sample,) = light.wait_until_still(run).progress
    assert sample.finished == 0 and evidence.items() <= vars(sample).items()


def test_markers_keep_within_the_budget(tmp_path):
    script = Script()
    with script.loop(3000):
        script.launch("new", numbered=1, duration_ns=100).launch("ncclDevKernel", duration_ns=100)
    run = light.run(tmp_path, script.sync())
    launches = Log(run.rings).queued()
    earned = (launches[-1].start_ns - launches[0].start_ns) * 0.0025 / 3000
    assert 2 <= len(run.truth("write")) == sum(op.marked for op in launches) <= earned + 65


def test_the_budget_goes_first_to_a_collective(tmp_path):
    script = Script().launch("ncclDevKernel_AllReduce").launch("gemm").sync()
    with script.loop(500):
        script.launch("gemm", duration_ns=100)
    script.launch("ncclDevKernel_AllReduce").launch("gemm").launch("gemm").sync()
    *_, collective, after, _ = Log(light.run(tmp_path, script).rings).queued()
    assert (collective.marked, after.marked) == (1, 1)


@pytest.mark.parametrize("earned", range(0, 10, 2))
def test_a_collective_gets_both_its_markers_however_slow_they_are(tmp_path, earned):
    """A slow marker is charged as ten. The pause earns `earned` markers, which varies how much of
    the budget is left when the collective comes."""
    script = Script().launch("gemm", duration_ns=NEVER).launch("ncclDevKernel_AllReduce")
    script.launch("gemm").sleep(duration_ns=earned * 30_000_000)
    with script.loop(500):
        script.launch("gemm")
    script.launch("ncclDevKernel_AllReduce").launch("gemm").ready().hang()
    budget = "--marker-budget", "0.01%"  # one marker in 30 ms
    with light.start(tmp_path, script, *budget, switches={"write_ns": 40_000}) as run:
        run.expect("ready")
        *_, collective, after = Log(run.rings).queued()
    assert (collective.marked, after.marked) == (1, 1)


def test_a_burst_of_long_kernels_gets_short_windows(tmp_path):
    """The budget earns nothing in the meantime, and its savings cover four markers at any cost."""
    script = Script()
    with script.loop(120):
        script.launch("slow", duration_ns=10**7)
    run = light.run(tmp_path, script, "--marker-budget", "0.0001%")
    marked = [op.sequence for op in Log(run.rings).queued() if op.marked]
    assert max(b - a for a, b in zip([1, *marked], [*marked, 120], strict=True)) <= 32


def test_a_reset_leaves_the_other_contexts_of_the_device_followed(tmp_path):
    script = Script().launch("stuck", context=1, duration_ns=NEVER).launch("next", context=1)
    with light.start(tmp_path, script.launch("primary").sync().reset().ready().hang()) as run:
        run.expect("ready")
        samples = len(Log(run.rings).of("progress"))
        sim.wait_for(lambda: len(Log(run.rings).of("progress")) > samples)
        stuck = Log(run.rings).progress[0]
    assert (stuck.finished, stuck.marked) == (0, 1)


def test_a_capture_whose_stream_is_destroyed_no_longer_keeps_markers_out(tmp_path):
    script = Script().launch("first").begin_capture(stream=9).destroy_stream(stream=9)
    assert len(light.run(tmp_path, script.launch("second")).truth("write")) == 1


def test_the_page_is_registered_before_the_context_has_work_even_in_a_pause(tmp_path):
    run = light.run(tmp_path, Script().launch("gemm"), "--delay", "1h")
    calls = [call.name for call in run.truth("driver")]
    assert calls.index("cuMemHostRegister_v2") < calls.index("cuLaunchKernel")


def test_no_marker_ends_the_overlap_of_kernels(tmp_path):
    script = Script().launch("first")
    with script.loop(20):
        script.launch("plain").launch("overlapping", programmatic=1)
    writes = light.run(tmp_path, script.sync(), "--marker-budget", "0.01%").truth("write")
    assert writes and not any(write.progress & BEFORE_PROGRAMMATIC for write in writes)


def test_a_stream_of_only_overlapping_kernels_still_gets_a_rare_marker(tmp_path):
    script = Script()
    with script.loop(3):
        script.launch("overlapping", programmatic=1).sleep(duration_ns=10 * PAUSE_NS)
    assert len(light.run(tmp_path, script, *EVERY_LAUNCH).truth("write")) == 2


@pytest.mark.parametrize("mode", ["global", "thread_local", "relaxed"])
@pytest.mark.parametrize("has_launched", [False, True])
def test_markers_never_enter_or_spoil_a_capture(tmp_path, mode, has_launched):
    script = Script().stream(stream=9).stream(stream=10).stream(stream=11)
    script.launch("captured", graph=9).launch("beside", graph=9)  # only loads them
    if has_launched:
        script.launch("beside", stream=9).launch("beside", stream=10).launch("beside")
    script.begin_capture(mode, stream=9).record_event(event=1, stream=9)
    script.wait_event(event=1, stream=10)
    with script.loop(5):
        script.launch("captured", stream=9).launch("captured", stream=10)
        script.thread(1).launch("beside", stream=11).launch("beside").thread(0)
        script.sleep(duration_ns=PAUSE_NS)
    script.record_event(event=2, stream=10).wait_event(event=2, stream=9)
    script.end_capture(stream=9, graph=1, expect=0).launch_graph(graph=1, stream=9)
    script.sleep(duration_ns=PAUSE_NS).launch("after", stream=9).sync_device()
    run = light.run(tmp_path, script, *EVERY_LAUNCH)
    writes = run.truth("write")
    assert run.truth("spoiled") == [] and not any(w.progress & CAPTURED for w in writes)
    assert 9 in {write.stream for write in writes}
    assert "captured" not in Log(run.rings).kernel_names()


@pytest.mark.parametrize(
    ("options", "cause"),
    [
        ({"switches": {"write_result": 801}}, "cuStreamWriteValue32 failed with error 801"),
        ({"switches": {"register_result": 2}}, "cuMemHostRegister failed with error 2"),
        ({"driver": 470}, "cannot write markers"),
    ],
)
def test_a_marker_that_fails_is_our_problem_and_not_the_programs(tmp_path, options, cause):
    script = Script()
    with script.loop(10):
        script.launch("gemm", expect=0).sleep(duration_ns=PAUSE_NS)
    run = light.run(tmp_path, script.sync(expect=0), *EVERY_LAUNCH, **options)
    (warning,) = info(run.rings)[0]["warnings"]
    assert cause in warning
    log = Log(run.rings)
    assert (len(log.queued()), log.failures(), log.unfinished()) == (10, [], [])
    assert sum(call.name.startswith("cuStreamWrite") for call in run.truth("driver")) <= 1


@pytest.mark.parametrize("end", ["reset", "release", "destroy_context context=1"])
def test_markers_go_on_in_a_new_context_and_never_write_to_the_old_page(tmp_path, end):
    context = int("context" in end)
    work = Script()
    with work.loop(3):
        work.launch("gemm", context=context, expect=0).sleep(duration_ns=PAUSE_NS)
    work.sync_device(context=context, expect=0)
    script = f"{work}{end}\n{work}"
    run = light.run(tmp_path, script, *EVERY_LAUNCH, switches={"bad_write": "faults"})
    assert [write.progress & FINISHED for write in run.truth("write")] == [FINISHED] * 4
    assert len({op.context for op in Log(run.rings).queued()}) == 2


def test_a_fault_leaves_the_window_even_if_the_program_dies_at_once(tmp_path):
    script = Script()
    for name, fault in ("fine", 0), ("fine", 0), ("bad", 700), ("never", 0):
        script.launch(name, fault=fault, reported_after=9).sleep(duration_ns=PAUSE_NS)
    script.sync(expect=700).signal(signal.SIGKILL)
    run = light.run(tmp_path, script, *EVERY_LAUNCH, status=-signal.SIGKILL)
    log = Log(run.rings)
    assert [op.name for op in log.unfinished()] == ["bad", "never"]
    assert log.failures() == [("cuStreamSynchronize", 700)]


def test_a_launch_behind_a_full_queue_is_logged_before_it_blocks(tmp_path):
    script = Script().launch("stuck", duration_ns=NEVER)
    with script.loop(1021):
        script.launch("behind")
    with light.start(tmp_path, script.launch("blocked").ready().hang(), *NO_MARKERS) as run:
        run.expect("ready")
        run.kill()
    log = Log(run.rings)
    (call,), last = log.open_calls(), log.queued(KERNEL)[-1]
    assert (call.name, call.correlation, last.name) == (
        "cuLaunchKernel",
        last.correlation,
        "blocked",
    )
    assert len(log.queued()) == len(run.truth("kernel")) + 1


@pytest.mark.unsanitized
def test_a_thread_for_each_launch_carries_on_in_one_queue(tmp_path):
    client = """
import os, threading
from support.libcuda_client import cuda, function_named, launch, made, start
start()
function, context = function_named(b"gemm"), made(cuda.cuCtxGetCurrent)
for _ in range(50):
    thread = threading.Thread(target=lambda: (cuda.cuCtxSetCurrent(context), launch(function)))
    thread.start()
    thread.join()
    while os.path.exists(f"/proc/self/task/{thread.native_id}"):
        pass
"""
    env = libcuda.variables() | {"PYTHONPATH": ROOT / "tests"}
    cuflight(*light.prefix("-o", tmp_path)[1:], sys.executable, "-c", client, env=env)
    launches = Log(tmp_path).queued()
    assert [(op.queue, op.sequence) for op in launches] == [(1, n + 1) for n in range(50)]
    assert len({op.thread for op in launches}) == 50


def test_more_streams_than_queues_are_all_followed_if_they_are_destroyed(tmp_path):
    script = Script()
    with script.loop(1100):
        script.launch("gemm", stream=9, duration_ns=100).sync(stream=9).destroy_stream(stream=9)
    log = Log(light.run(tmp_path, script).rings)
    assert len({op.stream for op in log.queued() if op.queue}) == 1100
    assert log.unfinished() == []


def test_progress_outlives_the_wrap(tmp_path):
    noise = random.Random(1)
    script = Script().launch("done").sync()
    with script.loop(60):
        for _ in range(16):
            script.mark(noise.randbytes(4000).hex(), numbered=1)
    run = light.run(tmp_path, script, "--size", "4M")
    log = Log(run.rings)
    assert log.queued() == [] and [sample.finished for sample in log.progress] == [1]
