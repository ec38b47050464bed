"""A ring takes disk space as it needs it, leaves some free, and lives with a full disk."""

import os
import signal
from pathlib import Path

import pytest

from support import cuflight, sim, twins
from support.twins import compare, fill, on_tmpfs, process_steps

MIB = 1 << 20
SMALL_RING = 3 * MIB // 2
FLOOD = 300000  # about 12 MiB of blocks
WORK = ["mark:start", "gpu:launch gemm", "gpu:sync"]


def on_disk(folder):
    (ring,) = folder.glob("*.ring")
    return ring.stat().st_blocks * 512


def small_disk(process):
    """The folder that `on_tmpfs` mounted, seen from outside its namespace."""
    return Path(f"/proc/{process.pid}/cwd/small")


def free_bytes(folder):
    disk = os.statvfs(folder)
    return disk.f_bavail * disk.f_frsize


def in_turn(*actions):
    """A `when_ready` that takes the next action each time."""
    remaining = iter(actions)
    return lambda process: next(remaining)(small_disk(process))


@pytest.mark.parametrize("ending", ["exit:0", "_exit:0", "raise:9", "raise:15", "abort"])
def test_few_events_take_little_disk_however_the_process_ends(tmp_path, ending):
    traced = twins.run(tmp_path, process_steps(*WORK, ending))
    assert traced.process["records"]["kept"] >= len(WORK)
    assert on_disk(traced.rings) <= SMALL_RING


def test_few_events_from_many_threads_take_little_disk(tmp_path):
    steps = process_steps("live_threads:40", "_exit:0")
    traced = twins.run(tmp_path, steps, env={"CUFLIGHT_TRACE": "nvtx"})
    assert traced.names().count("alive") == 40
    assert on_disk(traced.rings) <= SMALL_RING


def test_few_events_over_many_flushes_take_little_disk(tmp_path):
    script = sim.Script()
    for _ in range(20):
        script.launch("step").sync().sleep(duration_ns=15_000_000)
    env = {"CUFLIGHT_FLUSH_INTERVAL": "4ms"}
    run = sim.run(tmp_path, script.signal(signal.SIGKILL), -signal.SIGKILL, env=env)
    assert on_disk(run.rings) <= SMALL_RING


def test_clean_exit_gives_back_what_the_log_had_taken_ahead(tmp_path):
    taken = []
    traced = twins.run(
        tmp_path,
        process_steps(f"flood:{FLOOD}", "wait"),
        when_ready=lambda _: taken.append(on_disk(tmp_path / "rings")),
        env=twins.NO_DEADLINE,
    )
    assert on_disk(traced.rings) < traced.process["block_bytes"] + SMALL_RING < taken[0]


@pytest.mark.parametrize(("setting", "left"), [("auto", 10 * MIB // 20), ("3M", 3 * MIB)])
def test_a_ring_leaves_the_reserve_free(tmp_path, setting, left):
    free = []
    traced = twins.run(
        tmp_path,
        on_tmpfs("size=10m", process_steps(*WORK, f"flood:{FLOOD}", "live_threads:70", "wait")),
        when_ready=in_turn(lambda disk: free.append(free_bytes(disk))),
        env={"CUFLIGHT_MIN_FREE": setting},
    )
    assert left <= free[0] < left + 3 * MIB
    assert traced.process["records"]["overwritten"] > 0
    assert sum("--min-free" in warning for warning in traced.process["warnings"]) == 1


def test_no_ring_starts_inside_the_reserve(tmp_path):
    steps = on_tmpfs("size=4m", process_steps(*WORK))
    traced = compare(tmp_path, steps, quiet=False, env={"CUFLIGHT_MIN_FREE": "3900K"})
    (line,) = traced.said
    assert "rings leave 3900 KiB free" in line and line.endswith("runs untraced")
    assert not list(traced.rings.iterdir())


def test_a_triggered_snapshot_leaves_the_reserve_free(tmp_path):
    def leave_less_than_the_reserve(disk):
        with (disk / "filler").open("wb") as filler:
            os.posix_fallocate(filler.fileno(), 0, free_bytes(disk) - 3 * MIB)

    steps = process_steps("mark:start", "wait", "gpu:launch k result=700", "gpu:sync")
    env = {"CUFLIGHT_MIN_FREE": "4M", "CUFLIGHT_SNAPSHOT_ON": "error"} | twins.NO_DEADLINE
    traced = twins.run(
        tmp_path,
        on_tmpfs("size=8m", steps),
        when_ready=in_turn(leave_less_than_the_reserve),
        env=env,
    )
    assert not list(traced.rings.glob("snapshots/*"))
    assert any("and leave --min-free" in warning for warning in traced.process["warnings"])


def test_doctor_counts_only_the_space_beyond_the_reserve(tmp_path):
    env = {"CUFLIGHT_MIN_FREE": "1000T", "CUFLIGHT_OUTPUT": tmp_path}
    assert "has 0 B free beyond" in cuflight("doctor", env=env, status=1).stdout


def test_every_part_of_a_ring_lives_with_a_disk_that_others_have_filled(tmp_path):
    """A touch of a hole would be a SIGBUS, after which the tracer says that it has stopped."""
    kernels = [f"gpu:launch {'k' * 200}{number}" for number in range(400)]
    after = [*kernels, "gpu:sync", "live_threads:8", "flood:50000", "mark:last", "exit:0"]
    traced = twins.run(
        tmp_path,
        on_tmpfs("size=64m", process_steps("mark:start", "wait", *after)),
        when_ready=in_turn(fill),
    )
    assert traced.visible == (0, "ready\n", []) and not traced.said
    (traced.rings / "filler").unlink()
    records = traced.process["records"]
    assert records["dropped"] == 0 and records["kept"] > 2000
    assert records["kept"] + records["overwritten"] > 50000 + 2 * 400
    assert traced.names()[-1] == "last"
    assert any("No space left" in warning for warning in traced.process["warnings"])


def test_a_ring_grows_again_when_the_disk_has_room(tmp_path):
    def take(disk):
        with (disk / "filler").open("wb") as filler:
            os.posix_fallocate(filler.fileno(), 0, 14 * MIB)

    def give_back(disk):
        before = on_disk(disk)
        (disk / "filler").unlink()
        sim.wait_for(lambda: on_disk(disk) > before)

    steps = process_steps("wait", f"flood:{FLOOD}", "wait", f"flood:{FLOOD}", "mark:last")
    traced = twins.run(tmp_path, on_tmpfs("size=20m", steps), when_ready=in_turn(take, give_back))
    records = traced.process["records"]
    assert records["kept"] + records["overwritten"] == 2 * FLOOD + 1
    assert records["kept"] > FLOOD * 0.9


@pytest.mark.parametrize("late_launches", [0, 2000])
def test_records_that_a_full_disk_keeps_out_after_the_last_flush_get_a_warning(
    tmp_path, late_launches
):
    """The exit gives disk space back, so a later exit handler must not touch it unasked."""
    script = sim.Script().exit_handler()
    with script.loop(4000):
        script.launch("early")
    script.sync().exit(0).ready().wait()
    if late_launches:
        with script.loop(late_launches):
            script.launch("late", duration_ns=sim.NEVER)
    (tmp_path / "script").write_text(str(script))
    traced = twins.run(
        tmp_path,
        on_tmpfs("size=64m", [sim.SIMGPU, tmp_path / "script"]),
        when_ready=in_turn(fill),
        switches={"flush": "prompt"},
        env=twins.NO_DEADLINE | {"CUFLIGHT_SIZE": "4M"},
    )
    assert traced.visible == (0, "ready\n", []) and not traced.said
    (traced.rings / "filler").unlink()
    assert traced.process["ending"]["flushed"]
    warned = any("outside the file" in warning for warning in traced.process["warnings"])
    assert warned == bool(late_launches)
