"""What is left of a program on the simulated GPU, however it ends."""

import base64
import random
import shutil
import signal
import time

import pytest

from support import audit, sim

NO_TIMED_FLUSH = {"CUFLIGHT_FLUSH_INTERVAL": "1000s"}
PATIENT = {"CUFLIGHT_EXIT_TIMEOUT": "60s"}


def serving(**keys):
    return sim.Script().serve(numbered=1, **keys)


def test_synthetic_server_comes_back(tmp_path):
    run = sim.run(tmp_path, serving(threads=3, count=20), env=audit.EVERYTHING | PATIENT)
    result = audit.exactly_once(run)
    assert result.events.keys() == result.entries.keys()
    assert {event.category for event in result.events.values()} == {*audit.CATEGORIES.values()}
    flushes = result.process["kinds"]["overhead"]
    assert result.process["records"]["kept"] - flushes == len(result.entries)
    assert result.process["records"]["salvaged"] == 0


@pytest.mark.parametrize("ending", [None, signal.SIGINT, signal.SIGTERM], ids=str)
@pytest.mark.parametrize("busy", [False, True], ids=["idle", "busy"])
def test_orderly_ending_times_all_that_had_completed(ending, busy, tmp_path):
    """CUPTI gives times only on delivery here, so they can only come from the last flush."""
    script = serving(count=3)
    if busy:
        script.serve(numbered=1, background=1, duration_ns=40_000).sleep(duration_ns=20_000_000)
    settings = audit.EVERYTHING | NO_TIMED_FLUSH | PATIENT
    with sim.start(
        tmp_path, script.ready().wait(), switches={"timing": "delivery"}, env=settings
    ) as run:
        run.expect("ready")
        ended_ns = time.time_ns()
        run.process.send_signal(ending) if ending else run.proceed()
        assert run.wait() == (-ending if ending else 0)

    result = audit.examine(run)
    assert not [entry for entry in result.missing if entry.start_ns < ended_ns]
    # The simulator plans an operation's times early in its launch, which the exit may cut short.
    calls = run.truth("runtime", "driver")
    launched = {call.correlation for call in calls if call.end_ns < ended_ns}
    operations = [entry for entry in run.truth(*sim.GPU_KINDS) if entry.correlation in launched]
    completed = [entry for entry in operations if entry.end_ns < ended_ns]
    assert len(completed) > 100
    for entry in completed:
        assert result.events[audit.entry_identity(entry)].category != "untimed"
    assert result.process["ending"]["how"] == ("signal" if ending else "exit")


@pytest.mark.parametrize("late_requests", [1, 30, 200])
def test_work_in_an_exit_handler_after_the_tracers_is_kept(late_requests, tmp_path):
    """The last flush takes the first two slots out of use, since each has an unfinished kernel.
    The exit then gives the free slots' disk space back. 200 requests fill them all in turn."""
    script = sim.Script().exit_handler().launch("stuck", stream=9, duration_ns=sim.NEVER)
    script.serve(numbered=1, threads=1, count=3).launch("behind", stream=9).exit(0)
    script.serve(numbered=1, threads=1, count=late_requests)
    settings = audit.EVERYTHING | NO_TIMED_FLUSH | PATIENT | {"CUFLIGHT_SIZE": "4M"}
    run = sim.run(tmp_path, script, switches={"flush": "prompt"}, env=settings)
    result = audit.exactly_once(run)
    assert result.process["ending"]["flushed"] and not result.process["warnings"]
    assert len(result.of("nvtx_mark")) == 3 + late_requests


def test_timed_flush_covers_an_ending_that_skips_the_handlers(tmp_path):
    script = serving(count=3).ready().wait().exit_at_once(0)
    with sim.start(tmp_path, script, switches={"timing": "delivery"}, env=audit.EVERYTHING) as run:
        run.expect("ready")
        sim.wait_for(lambda: all(e.progress & sim.DELIVERED for e in run.truth(*sim.GPU_KINDS)))
        run.proceed()
        assert run.wait() == 0
    assert not audit.exactly_once(run).of("untimed")


def add_ballast(script, generator):
    """Marks whose names do not compress, so that few records wrap the smallest ring."""
    names = [base64.urlsafe_b64encode(generator.randbytes(6000)).decode() for _ in range(64)]
    with script.loop(12):
        for name in names:
            script.mark(name, numbered=1)
        script.sleep(duration_ns=1_000_000)
    script.ready()
    with script.loop(100):
        for name in names:
            script.mark(f"{name}-", numbered=1).sleep(duration_ns=100_000)


def kill_at_random(folder, generator, wrap):
    switches = {
        "buffers": generator.choice(["asked", "thread", "shared"]),
        "timing": generator.choice(["worker", "flush", "delivery"]),
        "deliverer": generator.choice(["worker", "caller"]),
        "tick_ms": generator.choice([1, 10]),
    }
    settings = {
        "CUFLIGHT_SIZE": "4M",
        "CUFLIGHT_FLUSH_INTERVAL": generator.choice(["2ms", "250ms"]),
    }
    script = serving(count=100, background=1, duration_ns=30_000 if wrap else 4000).init_nvtx()
    add_ballast(script, generator) if wrap else script.ready()
    with sim.start(
        folder, script.hang(), switches=switches, env=audit.EVERYTHING | settings
    ) as run:
        run.expect("ready")
        time.sleep(generator.uniform(0, 0.02))
        assert run.kill() == -signal.SIGKILL
    result = audit.exactly_once(run)
    shutil.rmtree(folder)
    return result.process["records"]


@pytest.mark.parametrize(
    "seed", [0, *(pytest.param(seed, marks=pytest.mark.unsanitized) for seed in range(1, 10))]
)
def test_sigkill_at_twenty_random_moments(seed, tmp_path):
    generator = random.Random(seed)
    counts = [kill_at_random(tmp_path / str(i), generator, wrap=i % 5 == 0) for i in range(20)]
    assert any(records["overwritten"] for records in counts)
    assert any(records["salvaged"] for records in counts)


@pytest.mark.parametrize("flush", ["waits", "prompt", "stalls"])
@pytest.mark.parametrize("buffers", ["thread", "shared"])
def test_sigkill_behind_a_kernel_that_never_ends(flush, buffers, tmp_path):
    script = sim.Script().push("step").launch("before").launch("beside", stream=9)
    script.launch("_Z7stalledPf", duration_ns=sim.NEVER).launch("behind").sync().ready().hang()
    # A flush that stalls CUPTI's worker must come after the neighbours have their times.
    settings = NO_TIMED_FLUSH if flush == "stalls" else {}
    timing = "flush" if flush == "prompt" else "worker"
    switches = {"flush": flush, "buffers": buffers, "timing": timing}
    with sim.start(tmp_path, script, switches=switches, env=settings) as run:
        run.expect("ready")
        run.wait_until_timed()
        sim.wait_for(lambda: any(e.name == "behind" for e in audit.recovered(run.rings)))
        run.kill()

    result = audit.exactly_once(run)
    assert {event.name for event in result.of("kernel")} == {"before", "beside"}
    assert {event.name for event in result.of("untimed")} == {"stalled(float*)", "behind"}
    unfinished = {event.name for event in result.events.values() if event.args.get("unfinished")}
    assert unfinished == {"step", "cudaStreamSynchronize"}
