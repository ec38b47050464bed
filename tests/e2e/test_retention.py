"""--keep, --max-total and prune: what goes, and what never does."""

import contextlib
import os
import shlex
import shutil
import signal
import subprocess
from concurrent.futures import ThreadPoolExecutor

import pytest

from support import CUFLIGHT, cuflight, environment, info, light, offline, sim, twins
from support.twins import FORKS_WITH_THREADS, process_steps

CLEAN, FAILED, KILLED = "exit 0", "exit 3", "signal 9"
SMALL = {"CUFLIGHT_SIZE": "4M"}
WAITS = sim.Script().mark("m").ready().hang()


def ends(folder, ending, name, **variables):
    """One run with no launcher, labelled `name`."""
    settings = sim.tracing(folder / "rings") | SMALL | {"CUFLIGHT_LABEL": f"n={name}"} | variables
    settings |= sim.variables()
    lines = ending.split("; ")
    subprocess.run([sim.SIMGPU, "-e", "mark m", *lines], env=environment(**settings))


def history(folder, *endings, **variables):
    for number, ending in enumerate(endings):
        ends(folder, ending, number, **variables)
    return folder / "rings"


def left(rings):
    return sorted(process["labels"].get("n", "-") for process in info(rings))


@contextlib.contextmanager
def alive(folder, *names, **variables):
    """Sibling processes that all start before any is waited for, and are killed at the end."""
    with contextlib.ExitStack() as stack:
        settings = [SMALL | {"CUFLIGHT_LABEL": f"n={name}"} | variables for name in names]
        runs = [stack.enter_context(sim.start(folder, WAITS, env=env)) for env in settings]
        for run in runs:
            run.expect("ready")
        yield runs


def test_nothing_is_removed_unless_asked(tmp_path):
    rings = history(tmp_path, CLEAN, CLEAN, CLEAN)
    cuflight("record", "-o", rings, "true")
    assert "give a limit" in cuflight("prune", rings, status=2).stderr
    assert left(rings) == ["0", "1", "2"]


@pytest.mark.parametrize(
    ("keep", "expected"), [(7, "0123456"), (6, "123456"), (5, "12456"), (4, "1456"), (1, "156")]
)
def test_clean_exits_go_first_and_the_first_and_latest_failures_stay(tmp_path, keep, expected):
    rings = history(tmp_path, CLEAN, KILLED, FAILED, CLEAN, KILLED, FAILED, CLEAN)
    listed = cuflight("prune", rings, "--keep", keep, "--dry-run").stdout
    assert len(os.listdir(rings)) == 7
    assert cuflight("prune", rings, "--keep", keep).stdout == listed
    assert "".join(left(rings)) == expected


def test_restarts_under_one_env_are_separate_runs_and_the_tracer_prunes_them(tmp_path):
    rings = tmp_path / "rings"
    script = f"""eval "$("$0" env -o "$1" --size 4M --keep 3)"
        for n in 0 1 2 3 4; do CUFLIGHT_LABEL=n=$n "$2" -e 'mark m' '{KILLED}'; done
        "$2" -e 'mark m' 'print ready' wait; true"""
    words = ["sh", "-c", script, CUFLIGHT, rings, sim.SIMGPU]
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
    with subprocess.Popen(words, env=environment(), **pipes) as service:
        assert service.stdout.readline() == b"ready\n"
        sim.wait_for(lambda: len(os.listdir(rings)) == 3)
        assert left(rings) == ["-", "0", "4"]


def test_record_keeps_whole_runs_and_always_its_own(tmp_path):
    for number, ending in enumerate([FAILED, FAILED, FAILED, CLEAN]):
        step = shlex.join([str(sim.SIMGPU), "-e", "mark m"])
        options = ["-o", tmp_path, "--size=4M", "--keep=2", f"--label=n={number}"]
        cuflight("record", *options, "sh", "-c", f"{step}; {step} '{ending}'", status=None)
    assert left(tmp_path) == ["0", "0", "2", "2", "3", "3"]


def test_siblings_whose_lives_overlap_are_one_run(tmp_path):
    for job in "abc":
        with alive(tmp_path, job, job) as runs:
            for run in runs:
                run.kill(signal.SIGTERM)
    assert "leaving 3 runs" in cuflight("prune", tmp_path / "rings", "--keep", 3).stderr
    cuflight("prune", tmp_path / "rings", "--keep", 2)
    assert left(tmp_path / "rings") == ["b", "b", "c", "c"]


def test_an_unrelated_neighbour_does_not_join_restarts_into_one_run(tmp_path):
    rings = tmp_path / "rings"
    settings = environment(**sim.tracing(rings) | SMALL)
    words = ["sh", "-c", '"$0" -e "mark m"; true', sim.SIMGPU]
    with alive(tmp_path, "neighbour"):
        for _ in range(4):
            subprocess.run(words, env=settings, start_new_session=True, check=True)
        cuflight("prune", rings, "--keep", 2)
        assert left(rings) == ["-", "neighbour"]


def test_many_ranks_that_start_at_once_remove_only_the_excess(tmp_path):
    rings = history(tmp_path, *[CLEAN] * 6)
    with alive(tmp_path, *["rank"] * 12, CUFLIGHT_KEEP=3) as runs:
        for run in runs:
            tasks = f"/proc/{run.pid}/task"
            sim.wait_for(lambda tasks=tasks: "cuflight-prune" not in thread_names(tasks))
        sim.wait_for(lambda: len(os.listdir(rings)) <= 14)
        assert left(rings) == ["4", "5", *["rank"] * 12]
        assert not any(process["warnings"] for process in info(rings))


def thread_names(tasks):
    return subprocess.run(f"cat {tasks}/*/comm", shell=True, capture_output=True, text=True).stdout


def test_max_total_leaves_room_for_a_live_ring_to_grow(tmp_path):
    rings = history(tmp_path, *[CLEAN] * 5)
    each = max(path.stat().st_blocks * 512 for path in rings.iterdir())
    limit = (64 << 20) + 2 * each + each // 4
    with alive(tmp_path, "live", CUFLIGHT_SIZE="64M", CUFLIGHT_MAX_TOTAL=limit):
        sim.wait_for(lambda: len(os.listdir(rings)) <= 3)
        assert left(rings) == ["3", "4", "live"]


def test_max_total_bounds_workers_that_a_live_run_keeps_restarting(tmp_path):
    with alive(tmp_path, "supervisor"):
        rings = history(tmp_path, FAILED, KILLED, CLEAN, FAILED, FAILED)
        cuflight("prune", rings, "--keep", 1)
        assert len(left(rings)) == 6
        cuflight("prune", rings, "--max-total", "1M")
        assert left(rings) == ["0", "4", "supervisor"]


def test_other_files_are_never_removed(tmp_path):
    rings = history(tmp_path, CLEAN)
    (ring,) = rings.iterdir()
    (rings / "snapshots").mkdir()
    (rings / "folder.ring").mkdir()
    for copy in (rings / "snapshots/a.ring", rings / "a.ring.saved", tmp_path / "outside.ring"):
        shutil.copy(ring, copy)
    (rings / "link.ring").symlink_to(tmp_path / "outside.ring")
    (rings / "wedding.ring").write_text("not ours")
    (rings / "empty.ring").touch()
    os.mkfifo(rings / "pipe.ring")
    cuflight("snapshot", ring, "-o", rings / "kept.ring")
    ends(tmp_path, CLEAN, "newest")
    before = set(tmp_path.rglob("*"))
    cuflight("prune", rings, "--keep", 1, "--max-total", "1M")
    assert before - set(tmp_path.rglob("*")) == {ring}


def test_a_pattern_prunes_only_its_own_names(tmp_path):
    for name in ["other", "api", "api", "api"]:
        ends(tmp_path, CLEAN, name, CUFLIGHT_OUTPUT=tmp_path / f"{name}.ring")
    cuflight("prune", tmp_path / "api.ring", "--keep", 1)
    assert sorted(os.listdir(tmp_path)) == ["api.3.ring", "other.ring"]


def test_a_sidecar_in_another_pid_namespace_sees_who_lives(tmp_path):
    sidecar = ["unshare", "--map-root-user", "--pid", "--fork"]
    probe = subprocess.run([*sidecar, "true"], capture_output=True, text=True)
    if probe.returncode:
        pytest.skip(f"no new pid namespace here: {probe.stderr.strip()}")
    rings = history(tmp_path, CLEAN, CLEAN)
    with alive(tmp_path, "stopped") as (run,):
        run.process.send_signal(signal.SIGSTOP)
        # Each of these is pid 1 of its namespace, like a container's restarts.
        settings = environment(**sim.tracing(rings) | SMALL)
        settings["ASAN_OPTIONS"] += ":detect_leaks=0"  # the leak checker needs its own /proc
        for _ in range(3):
            subprocess.run([*sidecar, sim.SIMGPU, "-e", "mark m"], env=settings, check=True)
        for words in (["prune", rings, "--keep", "1"], ["top", rings]):
            seen = subprocess.check_output([*sidecar, CUFLIGHT, *words], env=settings, text=True)
        assert "1 running, 1 ended" in seen
        assert left(rings) == ["-", "stopped"]


@pytest.mark.parametrize(
    ("option", "cause"),
    [
        ("--keep=-1", "not a number of runs"),
        ("--keep=3x", "not a number of runs"),
        ("--max-total=20", "write it with a unit"),
    ],
)
def test_bad_limit_is_refused(tmp_path, option, cause):
    assert cause in cuflight("prune", tmp_path, option, status=2).stderr


def test_a_ring_that_goes_while_its_folder_is_read_hides_no_other(tmp_path):
    rings = history(tmp_path, *[CLEAN] * 8)
    victim, aside = min(rings.iterdir()), tmp_path / "aside"
    with ThreadPoolExecutor(1) as pool:
        counts = pool.submit(lambda: {len(info(rings)) for _ in range(25)})
        while not counts.done():
            victim.rename(aside)
            aside.rename(victim)
    assert counts.result() <= {7, 8}


def test_record_sums_up_a_run_whose_first_rings_have_gone(tmp_path):
    worker = f"{shlex.quote(str(sim.SIMGPU))} -e 'mark m' 'sleep duration_ns=300000000'"
    limits = "--size=4M", "--max-total=4200K"
    script = "; ".join([worker] * 3)
    said = cuflight("record", "-o", tmp_path, *limits, "--", "sh", "-c", script).stderr
    left = len(list(tmp_path.glob("*.ring")))
    assert left < 3 and f"from {left} process" in said and "cannot open" not in said


# --- Stops: routine restarts, and the ends of hung jobs. ---

STOPPED = "launch k; sync; signal 15"
CRASHED = "signal 6"
A_WHILE = "sleep duration_ns=1500000000"
HUNG = f"launch stuck duration_ns=never; {A_WHILE}; signal 15"
IDLE = f"launch k; sync; {A_WHILE}; signal 15"


@pytest.fixture(scope="module")
def stops(tmp_path_factory):
    """Runs that were not pruned, and so have no findings noted."""
    endings = STOPPED, IDLE, HUNG, CRASHED, STOPPED, CLEAN, STOPPED
    return history(tmp_path_factory.mktemp("stops"), *endings)


@pytest.fixture
def stopped_rings(tmp_path, stops):
    subprocess.run(["cp", "-r", stops, tmp_path], check=True)
    return tmp_path / "rings"


def left_by_a_new_process(folder, keep):
    """What its tracer leaves, once that has removed something and finished."""
    before = set(os.listdir(folder / "rings"))
    with alive(folder, "new", CUFLIGHT_KEEP=keep) as (run,):
        sim.wait_for(lambda: before - set(os.listdir(folder / "rings")))
        sim.wait_for(lambda: "cuflight-prune" not in thread_names(f"/proc/{run.pid}/task"))
        return left(folder / "rings")


@pytest.mark.parametrize(("keep", "expected"), [(6, "123456"), (5, "23456"), (1, "236")])
def test_a_stop_with_no_fault_is_as_routine_as_a_clean_exit(stopped_rings, keep, expected):
    cuflight("prune", stopped_rings, "--keep", keep)
    assert "".join(left(stopped_rings)) == expected


@pytest.mark.parametrize(("keep", "expected"), [(7, "012346"), (4, "123"), (1, "23")])
def test_the_tracer_takes_no_stop_for_routine_but_keeps_the_crash_and_the_hang(
    tmp_path, stopped_rings, keep, expected
):
    assert left_by_a_new_process(tmp_path, keep) == [*expected, "new"]


def test_the_tracer_gains_from_what_the_command_has_found(tmp_path, stopped_rings):
    cuflight("prune", stopped_rings, "--keep", 7)
    assert left_by_a_new_process(tmp_path, 6) == [*"23456", "new"]


def test_the_tracer_tells_a_hang_from_a_restart_in_light_mode(tmp_path):
    restart = sim.Script().launch("k").sync()
    hang = sim.Script().launch("stuck", duration_ns=sim.NEVER).sleep(duration_ns=1_600_000_000)
    for number, script in enumerate([restart.signal(15), hang.signal(15), restart]):
        light.run(tmp_path, script, f"--label=n={number}", status=-signal.SIGTERM)
    assert left_by_a_new_process(tmp_path, 1) == ["1", "new"]


def test_a_stop_is_not_routine_because_the_tracer_was_starved_before_it(tmp_path):
    """Ring 1 ends 0.9 s after its last heartbeat, and its launch's progress was never sampled."""
    ms, rings = 10**6, []
    for number in range(3):
        at_ns = number * 10_000 * ms
        ring = offline.Ring(started_ns=at_ns, run_id=number + 1, **{"label.n": number})
        ring.queued("k", type=1, queue=1, sequence=1, start_ns=at_ns + ms, end_ns=at_ns + ms)
        end_ns = at_ns + (1600 if number == 1 else 700) * ms
        rings.append(ring.end(signal=15, witnessed=True, at_ns=end_ns, alive_ns=at_ns + 700 * ms))
    offline.write(tmp_path / "rings", *rings)
    assert left_by_a_new_process(tmp_path, 1) == ["1", "new"]


def test_a_dry_run_notes_nothing(stopped_rings):
    before = {ring: ring.stat().st_mtime_ns for ring in stopped_rings.iterdir()}
    assert cuflight("prune", stopped_rings, "--keep", 1, "--dry-run").stdout
    assert {ring: ring.stat().st_mtime_ns for ring in stopped_rings.iterdir()} == before


def metric(rings, name):
    """Its values, in the order in which the processes started."""
    lines = cuflight("info", "--prometheus", rings).stdout.splitlines()
    return "".join(line[-1] for line in lines if line.startswith(f"cuflight_process_{name}{{"))


def test_only_the_hang_and_the_crash_count_as_failed(stops):
    assert metric(stops, "ended_abnormally") == "1111101"
    assert metric(stops, "failed") == "0011000"


@FORKS_WITH_THREADS
def test_the_unseen_workers_of_a_stopped_service_are_no_failure(tmp_path):
    def run(name, *steps):
        twins.run(tmp_path, process_steps("mark:m", *steps), env={"CUFLIGHT_LABEL": f"n={name}"})

    run("stopped", "forks:10", "raise:15")
    run("killed", "raise:9")
    run("new")
    assert metric(tmp_path / "rings", "failed") == "0010"
    cuflight("prune", tmp_path / "rings", "--keep", 1)
    assert left(tmp_path / "rings") == ["killed", "new"]


# --- Many workers in one run. ---


def total_bytes(rings):
    """Rings may go while they are counted."""
    return int(subprocess.run(["du", "-sB1", rings], capture_output=True).stdout.split()[0])


def test_a_live_run_gives_up_no_gpu_work_and_no_fault_only_to_leave_room_to_grow(tmp_path):
    endings = [CLEAN, "signal 15", "launch k", CRASHED, CLEAN, FAILED, STOPPED, FAILED]
    with alive(tmp_path, "supervisor", CUFLIGHT_SIZE="256M"):
        rings = history(tmp_path, *endings)
        cuflight("prune", rings, "--max-total", "100M")
        assert left(rings) == [*"23567", "supervisor"]


def test_an_ended_run_keeps_all_its_gpu_work_and_faults(tmp_path):
    endings = [CLEAN, "launch k", CLEAN, FAILED, "launch k", FAILED, "signal 15", FAILED, KILLED]
    history(tmp_path, *endings, CUFLIGHT_RUN="00000000000000ab")
    cuflight("prune", tmp_path / "rings", "--max-total", "1M")
    assert "".join(left(tmp_path / "rings")) == "013457"


@FORKS_WITH_THREADS
def test_max_total_holds_for_workers_that_end_at_once_with_no_launcher(tmp_path):
    limit = 10 << 20

    def held(_):
        sim.wait_for(lambda: total_bytes(tmp_path / "rings") <= limit)

    env = SMALL | {"CUFLIGHT_MAX_TOTAL": limit}
    traced = twins.run(
        tmp_path, process_steps("mark:m", "forks:400", "wait"), when_ready=held, env=env
    )
    assert 2 < len(traced.processes) < 41


# --- A full disk. ---


@pytest.mark.parametrize("ending", ["exit:0", "raise:9"])
def test_restarts_on_a_full_disk_take_the_place_of_old_runs(tmp_path, ending):
    """Others take whatever is freed. The first and the latest crash still stay."""
    script = f"""for n in 0 1 2 3; do CUFLIGHT_LABEL=n=$n "$0" mark:m raise:9; done
        for n in 4 5 6 7; do
            cat /dev/zero >> small/filler
            CUFLIGHT_KEEP=10 CUFLIGHT_LABEL=n=$n "$0" mark:m {ending}
        done; rm small/filler"""
    traced = twins.run(tmp_path, twins.on_tmpfs("size=16m", ["sh", "-c", script, *process_steps()]))
    assert not traced.said
    assert "".join(left(traced.rings)) == ("0237" if ending == "exit:0" else "0567")
