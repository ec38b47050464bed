"""`record` stands between a program and its caller without either noticing."""

import os
import re
import resource
import shlex
import signal
import subprocess
import time

import pytest

from support import cuflight, environment, events, info, program, recover_json, sim
from support.jobs import CTRL_BACKSLASH, CTRL_C, CTRL_Z, Job, recorder, state
from support.sim import Script, wait_for
from support.twins import FORKS_WITH_THREADS

ECHO = program("signal_echo")
PID_NAMESPACE = ["unshare", "--user", "--map-root-user", "--pid", "--fork", "--kill-child"]


def ready(job):
    return int(job.expect(r"ready (\d+)\n")[1])


def signals_echoed(job):
    """Ends signal_echo. Whatever `record` was going to pass on comes before this signal."""
    job.signal(signal.SIGRTMAX)
    assert job.wait() == 0
    return [int(number) for number in re.findall(r"got (\d+)", job.text)]


def with_recorder_held(job, send):
    """The program takes the signal before `record` sees it, so a second could not merge with it."""
    job.signal(signal.SIGSTOP)
    wait_for(lambda: state(job.pid) == "T")
    send()
    job.expect("got ")
    job.signal(signal.SIGCONT)


def endings(rings):
    """How each process ended, by the name of its outermost range."""
    ranges = events(recover_json(rings), "user_annotation")
    names = {event["pid"]: event["name"] for event in ranges}
    return {names[process["pid"]]: process["ending"] for process in info(rings)}


@pytest.mark.parametrize("status", [0, 3, 127, 255])
def test_exit_status_is_the_commands(tmp_path, status):
    result = cuflight("record", "-o", tmp_path, "sh", "-c", f"exit {status}", status=status)
    assert f"sh exited with status {status} after" in result.stderr
    assert result.stdout == ""


@pytest.mark.parametrize("name", ["SIGINT", "SIGTERM", "SIGKILL", "SIGPIPE", "SIGSEGV", "SIGABRT"])
def test_death_by_signal_is_the_commands(tmp_path, name):
    number = signal.Signals[name]
    with Job(*recorder(tmp_path), "sh", "-c", f"ulimit -c 0; kill -{number} $$") as job:
        assert job.wait() == -number
    assert f"sh was killed by {name} after" in job.text


def test_recorder_dumps_no_core_of_its_own(tmp_path):
    def allow_cores():
        _, hard = resource.getrlimit(resource.RLIMIT_CORE)
        resource.setrlimit(resource.RLIMIT_CORE, (hard, hard))

    words = [*recorder("rings"), "sh", "-c", "ulimit -c 0; kill -QUIT $$; kill -ABRT $$"]
    with subprocess.Popen(words, cwd=tmp_path, env=environment(), preexec_fn=allow_cores) as job:
        ending = os.waitid(os.P_PID, job.pid, os.WEXITED | os.WNOWAIT)
    assert ending.si_code == os.CLD_KILLED


@pytest.mark.parametrize("name", ["SIGINT", "SIGTERM", "SIGHUP", "SIGQUIT", "SIGUSR1", "SIGRTMIN"])
def test_signal_to_the_recorder_reaches_the_command_once(tmp_path, name):
    with Job(*recorder(tmp_path), ECHO) as job:
        ready(job)
        job.signal(signal.Signals[name])
        assert signals_echoed(job) == [signal.Signals[name]]


@pytest.mark.parametrize(
    ("key", "number"), [(CTRL_C, signal.SIGINT), (CTRL_BACKSLASH, signal.SIGQUIT)]
)
def test_signal_from_the_terminal_is_not_repeated(tmp_path, key, number):
    with Job(*recorder(tmp_path), ECHO, terminal=True) as job:
        ready(job)
        with_recorder_held(job, lambda: job.type(key))
        assert signals_echoed(job) == [number]


def test_signal_to_the_group_is_not_repeated_and_hides_no_later_one(tmp_path):
    with Job(*recorder(tmp_path), ECHO) as job:
        ready(job)
        with_recorder_held(job, lambda: os.killpg(job.pid, signal.SIGTERM))
        job.signal(signal.SIGRTMIN)
        job.expect(f"got {signal.SIGRTMIN}")
        job.signal(signal.SIGTERM)
        assert signals_echoed(job) == [signal.SIGTERM, signal.SIGRTMIN, signal.SIGTERM]


@pytest.mark.unsanitized
def test_signal_to_the_group_is_not_repeated_when_the_recorder_starts_slowly(tmp_path):
    env = {"LD_PRELOAD": program("libodd_system.so"), "ODD_SLOW_FORK": 1}
    with Job(*recorder(tmp_path), ECHO, env=env) as job:
        ready(job)
        os.killpg(job.pid, signal.SIGTERM)
        assert signals_echoed(job) == [signal.SIGTERM]


def test_ctrl_c_reaches_a_command_that_made_its_own_group(tmp_path):
    with Job(*recorder(tmp_path), "setsid", ECHO, terminal=True) as job:
        ready(job)
        job.type(CTRL_C)
        job.expect("got ")
        assert signals_echoed(job) == [signal.SIGINT]


def test_hang_up_reaches_the_command_when_the_recorder_leads_the_session(tmp_path):
    with Job(*recorder(tmp_path), "sh", "-c", "echo ready; exec sleep 99", terminal=True) as job:
        job.expect("ready")
        job.hang_up()
        assert job.wait() == -signal.SIGHUP


def test_ctrl_z_stops_the_job_and_fg_resumes_it(tmp_path):
    shell = ["bash", "--norc", "--noediting", "+o", "history", "-i"]
    with Job(*shell, terminal=True, env={"PS1": "prompt>", "LC_ALL": "C"}) as job:
        job.expect("prompt>")
        job.type(shlex.join(map(str, [*recorder(tmp_path), ECHO])) + "\n")
        pid = ready(job)
        for _ in range(20):
            job.type(CTRL_Z)
            job.expect("(?s)Stopped.*prompt>")
            assert state(pid) == "T"
            job.type("fg; echo status=$?\n")
            wait_for(lambda: state(pid) == "S" and state(os.getpgid(pid)) == "S")
        os.kill(pid, signal.SIGRTMAX)
        job.expect("(?s)done.*status=0")


def test_stopping_the_command_alone_leaves_the_recorder_at_work(tmp_path):
    with Job(*recorder(tmp_path), ECHO) as job:
        pid = ready(job)
        os.kill(pid, signal.SIGSTOP)
        wait_for(lambda: state(pid) == "T")
        job.signal(signal.SIGRTMIN)
        os.kill(pid, signal.SIGCONT)
        job.expect(f"got {signal.SIGRTMIN}")
        assert signals_echoed(job) == [signal.SIGRTMIN]


def test_command_inherits_ignored_signals_and_the_mask(tmp_path):
    def prepare():
        for number in signal.SIGHUP, signal.SIGINT, signal.SIGCHLD:
            signal.signal(number, signal.SIG_IGN)
        signal.pthread_sigmask(signal.SIG_BLOCK, [signal.SIGUSR1])

    show = ["grep", "-E", "^Sig(Ign|Blk)", "/proc/self/status"]
    untraced = subprocess.check_output(show, preexec_fn=prepare, text=True)
    assert cuflight("record", "-o", tmp_path, *show, preexec_fn=prepare).stdout == untraced


def test_command_inherits_exactly_the_callers_descriptors(tmp_path):
    show = ["sh", "-c", "ls /proc/$$/fd"]
    with open(os.devnull) as extra:
        options = {"pass_fds": [extra.fileno()], "preexec_fn": lambda: os.close(0)}
        untraced = subprocess.check_output(show, text=True, **options)
        assert cuflight("record", "-o", tmp_path, *show, **options).stdout == untraced


def test_pipe_that_the_command_closes_is_closed(tmp_path):
    words = [*recorder(tmp_path), "sh", "-c", "echo last; exec >&-; read line"]
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
    with subprocess.Popen(words, env=environment(), **pipes) as job:
        assert job.stdout.read() == b"last\n"
        assert job.poll() is None


def test_stderr_without_a_reader_does_not_change_the_ending(tmp_path):
    reading, writing = os.pipe()
    os.close(reading)
    words = [*recorder(tmp_path), *sim.command(Script().launch("k").exit(5))]
    assert subprocess.run(words, stderr=writing, env=environment()).returncode == 5
    os.close(writing)


@FORKS_WITH_THREADS
def test_one_ctrl_c_lets_a_server_drain(tmp_path):
    with Job(*recorder(tmp_path / "rings"), program("forking_server"), terminal=True) as job:
        job.expect("ready")
        job.type(CTRL_C)
        job.expect("draining")
        assert endings(tmp_path / "rings")["stubborn"]["how"] == "running"
        job.type("\n")
        assert job.wait() == 0
    assert "drained" in job.text and "from 3 processes" in job.text
    found = endings(tmp_path / "rings")
    assert found["serve"]["how"] == "exit"
    assert found["willing"]["signal"] == signal.SIGINT
    assert found["stubborn"]["signal"] == signal.SIGTERM


@FORKS_WITH_THREADS
def test_second_ctrl_c_kills_a_server(tmp_path):
    with Job(*recorder(tmp_path / "rings"), program("forking_server"), terminal=True) as job:
        job.expect("ready")
        job.type(CTRL_C)
        job.expect("draining")
        job.type(CTRL_C)
        assert job.wait() == -signal.SIGINT
    assert "\ncuflight: forking_server was killed by SIGINT" in job.text
    signals = {name: ending["signal"] for name, ending in endings(tmp_path / "rings").items()}
    assert signals == {"serve": signal.SIGINT, "willing": signal.SIGINT, "stubborn": signal.SIGKILL}


@pytest.mark.parametrize("delay_s", [0, 0.1, 2])
@pytest.mark.parametrize("kill", [os.kill, os.killpg], ids=["recorder", "group"])
def test_sigterm_then_sigkill_loses_nothing(tmp_path, delay_s, kill):
    script = Script().push("step").launch("finished").sync()
    script.launch("stuck", duration_ns=sim.NEVER).ready().hang()
    words = [*recorder(tmp_path / "rings", "--exit-timeout", "1m"), *sim.command(script)]
    # The flush hangs, so that SIGKILL finds the process in its handler.
    with Job(*words, env=sim.variables({"flush": "waits", "timing": "worker"})) as job:
        job.expect("ready")
        wait_for(lambda: "stuck" in str(recover_json(tmp_path / "rings")))
        pid = info(tmp_path / "rings")[0]["pid"]
        job.signal(signal.SIGTERM)
        time.sleep(delay_s)
        kill(job.pid, signal.SIGKILL)
        assert job.wait() in (-signal.SIGTERM, -signal.SIGKILL)
        wait_for(lambda: info(tmp_path / "rings")[0]["ending"]["how"] != "running")
        wait_for(lambda: state(pid) is None)
    kept = events(recover_json(tmp_path / "rings"), "kernel", "untimed", "user_annotation")
    assert sorted(event["name"] for event in kept) == ["finished", "step", "stuck"]


def test_signalled_recorder_asks_for_a_flush(tmp_path):
    """The program ignores the signal and never flushes by itself, so only the request can."""
    script = Script().launch("gemm").sync().ready().hang()
    words = [*recorder(tmp_path / "rings", "--flush-interval", "0"), "nohup", *sim.command(script)]
    with Job(*words, env=sim.variables({"timing": "delivery"})) as job:
        job.expect("ready")
        assert info(tmp_path / "rings")[0]["records"]["untimed"] == 1
        job.signal(signal.SIGHUP)
        wait_for(lambda: info(tmp_path / "rings")[0]["records"]["untimed"] == 0)
        assert info(tmp_path / "rings")[0]["ending"]["how"] == "running"


@pytest.mark.unsanitized
@pytest.mark.parametrize("proc", [["--mount-proc"], []], ids=["own-proc", "hosts-proc"])
def test_recorder_as_pid_1(tmp_path, proc):
    if subprocess.run([*PID_NAMESPACE, *proc, "true"], capture_output=True).returncode != 0:
        pytest.skip("pid namespaces are not allowed here")
    orphan = shlex.join(map(str, sim.command(Script().push("orphan").exit_at_once(7))))
    server = shlex.join(map(str, sim.command(Script().push("server").ready().hang())))
    # The subshell leaves at once, and the orphan starts only when it has.
    command = f"exec 3<&0; ({{ read line <&3; exec {orphan}; }} &); exec {server}"
    with Job(*PID_NAMESPACE, *proc, *recorder(tmp_path / "rings"), "sh", "-c", command) as job:
        job.expect("ready")
        job.type("\n")
        wait_for(lambda: [p for p in info(tmp_path / "rings") if p["ending"]["how"] == "exit"])
        with open(f"/proc/{job.pid}/task/{job.pid}/children") as children:
            os.kill(int(children.read()), signal.SIGTERM)
        assert job.wait() == 128 + signal.SIGTERM
    found = endings(tmp_path / "rings")
    assert found["orphan"]["status"] == 7 and found["server"]["signal"] == signal.SIGTERM
