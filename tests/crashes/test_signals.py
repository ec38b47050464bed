"""What the ring says of a fatal signal. Each program ends exactly as it does untraced."""

import os
import platform
import re
import resource
import subprocess
from pathlib import Path
from signal import SIGABRT, SIGBUS, SIGILL, SIGKILL, SIGSEGV

import pytest

from crashes.scripts import line_of, script
from support import cuflight, environment, info, program, sim, stacks
from support.postmortem import postmortem, verdict
from support.twins import compare, send

pytestmark = pytest.mark.unsanitized  # the programs are not built with the sanitizers

MAPERR, ACCERR, ADRERR, ILLOPN = 1, 2, 2, 2
WHEN = pytest.mark.parametrize("when", ["before", "after"])


def dying(crashes, how):
    return [crashes.program, program("libannotator.so"), how]


def with_room_below_the_stack(words):
    """A frame of 1 GiB jumps over the stack's guard, onto whatever is mapped there. Linux maps
    nothing within the limit that a program starts with, and `die` then lowers that limit."""
    return ["sh", "-c", 'ulimit -S -s 1100000 && exec "$@"', "sh", *words]


def functions(crash):
    return [frame["function"] for frame in crash["native_frames"]]


@pytest.mark.parametrize("mode", ["full", "light"])
@pytest.mark.parametrize(
    ("how", "number", "code", "address"),
    [
        ("null", SIGSEGV, MAPERR, "0x18"),
        ("read_only", SIGSEGV, ACCERR, "0x7700000"),
        ("bus", SIGBUS, ADRERR, "0x7700000"),
    ],
)
def test_a_fault_has_its_address_and_stack(tmp_path, crashes, mode, how, number, code, address):
    process = compare(tmp_path, dying(crashes, how), -number, env={"CUFLIGHT_MODE": mode}).process
    crash = process["crash"]
    assert (crash["signal"], crash["code"], crash["address"]) == (number, code, address)
    assert (crash["thread"], crash["sender_pid"]) == (process["pid"], None)
    assert functions(crash)[:4] == [
        "model::store(int volatile*)",
        "model::forward(long)",
        "die",
        "main",
    ]


@pytest.mark.parametrize(
    ("how", "function", "is_overflow"),
    [
        ("overflow", "model::recurse(int)", True),
        ("large_array", "model::use_large_array()", True),
        ("middle_of_large_array", "model::use_middle_of_large_array()", True),
        ("overrun", "model::overrun_array()", False),
        ("lost_stack", "die", False),
        ("null", "model::store(int volatile*)", False),
    ],
)
def test_a_stack_overflow_is_told_from_other_faults(tmp_path, crashes, how, function, is_overflow):
    words = with_room_below_the_stack(dying(crashes, how))
    crash = compare(tmp_path, words, -SIGSEGV).process["crash"]
    assert (functions(crash)[0], crash["stack_overflow"]) == (function, is_overflow)
    (ring,) = tmp_path.rglob("*.ring")
    assert verdict(ring).startswith("Stack overflow in ") == is_overflow
    assert ("a stack overflow at address" in cuflight("info", ring).stdout) == is_overflow


def test_the_tracer_outlives_an_overrun_of_the_main_stack(tmp_path, crashes):
    rings = tmp_path / "rings"
    with stacks.running(dying(crashes, "overrun_and_wait"), stacks.variables(rings)) as process:
        assert process.stdout.readline() == "ready\n"
        sim.wait_for(lambda: process.poll() is not None or "stacks" in postmortem(rings))
        assert process.poll() is None
    assert postmortem(rings)["stacks"][0]["user_frame"]["function"] == "die"


def test_the_thread_is_named(tmp_path, crashes):
    process = compare(tmp_path, dying(crashes, "thread"), -SIGSEGV).process
    assert process["crash"]["thread_name"] == "loader"
    assert process["crash"]["thread"] != process["pid"]


def test_threads_that_crash_together_leave_one_whole_crash(tmp_path, crashes):
    crash = compare(tmp_path, dying(crashes, "threads"), -SIGSEGV).process["crash"]
    assert (crash["address"], functions(crash)[1]) == ("0x18", "model::forward(long)")


def test_a_signal_from_outside_names_its_sender(tmp_path, crashes):
    traced = compare(tmp_path, dying(crashes, "wait"), -SIGSEGV, when_ready=send(SIGSEGV))
    crash = traced.process["crash"]
    assert (crash["sender_pid"], crash["address"]) == (os.getpid(), None)


@pytest.mark.parametrize(("how", "text"), [("assert", "zero == 1"), ("double_free", "double free")])
def test_glibcs_message(tmp_path, crashes, how, text):
    traced = compare(tmp_path, dying(crashes, how), -SIGABRT)
    crash = traced.process["crash"]
    assert crash["abort_message"] == traced.stderr.splitlines()[-1]
    assert text in crash["abort_message"] and "die" in functions(crash)


@pytest.mark.parametrize(
    ("how", "type", "what"),
    [
        ("throw", "std::out_of_range", r"vector::.*\(which is 5\).*"),
        ("throw_mixed", "model::Mixed", "two bases"),
        ("throw_int", "int", ""),
        ("rethrow", "std::runtime_error", "watchdog"),
        ("what_faults", "model::Broken", ""),
        ("what_hangs", "model::Broken", ""),
        ("caught", None, ""),
        ("abort", None, ""),
    ],
)
def test_a_cxx_exception(tmp_path, crashes, how, type, what):
    crash = compare(tmp_path, dying(crashes, how), -SIGABRT).process["crash"]
    assert (crash["exception_type"], crash["abort_message"]) == (type, None)
    assert re.fullmatch(what, crash["exception_what"] or "")


def test_a_fault_that_the_program_recovers_from_is_no_crash(tmp_path, crashes):
    traced = compare(tmp_path, dying(crashes, "recover"), -SIGKILL)
    assert traced.stdout == "recovered\n" and "crash" not in traced.process


def test_without_stacks_only_the_signal_is_kept(tmp_path, crashes):
    traced = compare(tmp_path, dying(crashes, "assert"), -SIGABRT, env={"CUFLIGHT_TRACE": "nvtx"})
    assert traced.ending == -SIGABRT and "crash" not in traced.process


def with_faulthandler(tmp_path, python, crashes, when, how):
    steps = ["faulthandler.enable(all_threads=False, **options)", "annotate()"]
    source = f"""
        import faulthandler
        options = dict(c_stack=False) if sys.version_info >= (3, 14) else {{}}  # it has addresses
        {"; ".join(steps if when == "before" else reversed(steps))}
        def handle():
            ctypes.CDLL({str(crashes.library)!r}).die({how.encode()})
        handle()"""
    return script(tmp_path, python, source)


@WHEN
@pytest.mark.parametrize(
    ("how", "number", "expected"),
    [
        ("null", SIGSEGV, {"address": "0x18", "code": MAPERR}),
        ("read_only", SIGSEGV, {"address": "0x7700000", "code": ACCERR}),
        ("bus", SIGBUS, {"address": "0x7700000", "code": ADRERR}),
        ("large_array", SIGSEGV, {"stack_overflow": True}),
        ("trap", SIGILL, {"code": ILLOPN} if platform.machine() == "x86_64" else {}),
        ("rethrow", SIGABRT, {"exception_what": "watchdog"}),
    ],
)
def test_with_faulthandler(tmp_path, python, crashes, when, how, number, expected):
    words = with_room_below_the_stack(with_faulthandler(tmp_path, python, crashes, when, how))
    traced = compare(tmp_path, words, -number)
    assert "Fatal Python error" in traced.stderr
    crash = traced.process["crash"]
    assert traced.ending == -number and expected.items() <= crash.items()
    assert "die" in functions(crash)[: None if number == SIGABRT else 3]
    innermost = crash["python_frames"][0]
    assert (innermost["function"], innermost["line"]) == ("handle", line_of(tmp_path, ".die("))


@WHEN
def test_a_signal_that_faulthandler_passes_to_a_python_handler_is_no_crash(tmp_path, python, when):
    steps = ["faulthandler.enable(open(os.devnull, 'w'))", "annotate()"]
    source = f"""
        import faulthandler, posix, signal
        signal.signal(signal.SIGABRT, lambda *_: print("survived", flush=True))
        {"; ".join(steps if when == "before" else reversed(steps))}
        signal.raise_signal(signal.SIGABRT)
        posix._exit(0)"""
    traced = compare(tmp_path, script(tmp_path, python, source))
    assert (traced.stdout, traced.ending) == ("survived\n", None) and "crash" not in traced.process


@pytest.mark.full
@pytest.mark.parametrize("how", ["null", "throw", "assert"])
def test_the_core_dump_is_the_same_and_gdb_agrees(tmp_path, crashes, how):
    pattern = Path("/proc/sys/kernel/core_pattern").read_text()
    if pattern[0] in "|/" or resource.getrlimit(resource.RLIMIT_CORE)[1] == 0:
        pytest.skip("core files do not go to the working folder here")

    def seen_by_gdb(folder, **variables):
        folder.mkdir()
        command = ["sh", "-c", 'ulimit -c unlimited; exec "$@"', "sh", *dying(crashes, how)]
        subprocess.run(command, cwd=folder, env=environment(**variables), capture_output=True)
        (core,) = folder.glob("core*")
        asks = ["bt", "print $_siginfo.si_signo", "print $_siginfo.si_code"]
        words = ["gdb", "-nx", "-batch", *(f"-ex={ask}" for ask in asks), crashes.program, core]
        output = subprocess.run(words, capture_output=True, text=True).stdout
        return re.findall(r"^#\d+ +(?:0x\w+ in )?([^ (]+)|^\$\d = (.*)", output, re.M)

    untraced = seen_by_gdb(tmp_path / "untraced")
    assert seen_by_gdb(tmp_path / "traced", **sim.tracing(tmp_path / "rings")) == untraced
    crash = info(tmp_path / "rings")[0]["crash"]
    assert [int(value) for _, value in untraced[-2:]] == [crash["signal"], crash["code"]]
    ours = [name.split("(")[0] for name in functions(crash) if name]
    assert (
        [name for name, _ in untraced[:-2]][-2:] == ours[ours.index("die") :][:2] == ["die", "main"]
    )
