"""Habits of long-running programs: names that never repeat, lost pops, ranges across threads."""

import json
import signal
import sys
from collections import Counter

import pytest

from support import cuflight, events, info, offline, program, recover_json
from support.rings import MARK, RANGE, TRUNCATED, UNFINISHED, Reading
from support.twins import FORKS_WITH_THREADS

KILLED = -signal.SIGKILL
LOST = "(name lost: too many registered strings)"


def record(folder, *arguments, size="4M", status=0):
    words = [program("nvtx_habits"), *map(str, arguments)]
    return cuflight("record", "-o", folder, "--size", size, "--", *words, status=status)


def reading_of(folder):
    (ring,) = folder.glob("*.ring")
    reading = Reading(ring)
    assert (reading.dropped, reading.overwritten) == (0, 0)
    return reading


def ranges_of(reading, unfinished):
    return [e for e in reading.of(RANGE) if bool(e.flags & UNFINISHED) == unfinished]


def leaked(count):
    return [f"leaked {number}" for number in range(count)]


# --- Pushes that are never popped. ---


@pytest.mark.parametrize("count", [5000, 70_000], ids=["past the room", "past 16 bits"])
def test_leaked_pushes_cost_only_the_oldest_on_their_thread(tmp_path, count):
    result = record(tmp_path, "leaks", count, size="8M", status=KILLED)
    assert result.stdout == f"{count} {count}\n"
    reading = reading_of(tmp_path)
    finished = Counter(event.name for event in ranges_of(reading, unfinished=False))
    assert finished == {"inner": count, "after the leaks": 1}
    unfinished = ranges_of(reading, unfinished=True)
    assert [event.name for event in unfinished] == ["healthy", *leaked(count), "hung"]

    still_open = [event.name for event in unfinished if event.end_ns == unfinished[-1].end_ns]
    cut = len(unfinished) - len(still_open)
    assert 0 < cut < count - 1000
    assert still_open == ["healthy", *leaked(count)[cut:], "hung"]
    assert [event.end_ns for event in unfinished[1:cut]] == [
        event.start_ns for event in unfinished[2 : cut + 1]
    ]
    assert any(f"so {cut} are marked unfinished" in warning for warning in reading.warnings)
    explained = cuflight("explain", "--all", tmp_path).stdout
    assert "hung" in explained and "healthy" in explained


def test_many_threads_leak_and_exit(tmp_path):
    record(tmp_path, "leaking_threads", 3000, 12, size="8M")
    reading = reading_of(tmp_path)
    assert Counter(event.name for event in ranges_of(reading, unfinished=False)) == {
        "inner": 12 * 3000,
        "healthy": 1,
    }
    unfinished = Counter(event.name for event in ranges_of(reading, unfinished=True))
    assert unfinished == dict.fromkeys(leaked(3000), 12)


def test_the_pop_of_a_forgotten_push_ends_no_other_range(tmp_path):
    record(tmp_path, "recursion", 70_000, size="8M")
    reading = reading_of(tmp_path)
    levels = [f"level {level}" for level in range(70_000)]
    cut = [event.name for event in ranges_of(reading, unfinished=True)]
    assert 0 < len(cut) < 69_000 and cut == levels[: len(cut)]
    finished = [event.name for event in ranges_of(reading, unfinished=False)]
    assert finished == [*levels[len(cut) :], "afterwards"]


def test_gpu_time_is_credited_to_a_range_above_many_leaks(tmp_path):
    ring = offline.Ring()
    for level in range(1000):
        ring.range("leaked", start_ns=1 + level, thread=1, unfinished=True)
    ring.range("decode", start_ns=2000, end_ns=3000, thread=1, level=1000)
    ring.runtime("cudaLaunchKernel", start_ns=2100, end_ns=2200, thread=1, correlation=1)
    ring.kernel("gemm", start_ns=2300, end_ns=2800, stream=7, correlation=1)
    rings = offline.write(tmp_path, ring)
    assert "decode" in cuflight("stats", rings, "--report", "nvtx-gpu").stdout


# --- Start/end ranges. ---


@pytest.mark.parametrize("killed", [False, True], ids=["packed", "salvaged"])
def test_ranges_that_other_threads_end_are_finished(tmp_path, killed):
    record(tmp_path, "handover", 12, 150, int(killed), status=KILLED if killed else 0)
    reading = reading_of(tmp_path)
    assert [event.name for event in ranges_of(reading, unfinished=True)] == ["never ended"]
    assert len(ranges_of(reading, unfinished=False)) == 12 * 150 * 16
    assert not any("too many ranges" in warning for warning in reading.warnings)


def test_ends_that_match_nothing_push_no_range_out(tmp_path):
    record(tmp_path, "stray_ends", 20_000)
    (event,) = reading_of(tmp_path).events
    assert (event.name, event.flags & UNFINISHED) == ("long request", 0)


# --- Registered strings. ---


@pytest.mark.parametrize("forks", [0, pytest.param(1, marks=FORKS_WITH_THREADS)])
def test_names_in_use_outlive_any_number_of_others(tmp_path, forks):
    result = record(tmp_path, "old_and_new_names", forks)
    assert "Python" not in result.stderr
    *children, parent = sorted(map(Reading, tmp_path.glob("*.ring")), key=lambda found: found.kept)
    sevens = ["7" * length for length in (112, 113, 496, 497, 8192, 8192)]
    assert parent.names(MARK) == [
        *["busy 1"] * 7,
        *["early 1", "save checkpoint", "beside repeats 1", LOST, "idle 1"],
        *sevens,
    ]
    assert [event.name for event in parent.events if event.flags & TRUNCATED] == [LOST, sevens[-1]]
    assert parent.truncated_names == 2
    assert [child.names(MARK) for child in children] == [["busy 1"]] * forks


def test_a_handle_never_gives_the_string_that_took_its_place(tmp_path):
    record(tmp_path, "name_race", 10_000, size="16M")
    marks = events(recover_json(tmp_path), "nvtx_mark")
    named = [event for event in marks if event["name"] != LOST]
    assert len(marks) == 10_000 > len(named) > 0
    for event in named:
        serial, digits = event["name"].split()
        assert set(digits) == {str(event["args"]["payload"])} == {str(int(serial) % 10)}


# --- Python's nvtx package. ---

REQUESTS = """
import nvtx, sys
for number in range(int(sys.argv[1])):
    nvtx.mark(f"request {number % int(sys.argv[2])}")
"""
IS_ATTACHED = """
import json, nvtx, os
print(json.dumps([os.getenv("NVTX_INJECTION64_PATH"), type(nvtx.get_domain()).__name__]))
"""


def python(folder, code, *arguments, options=(), prefix=(), **keys):
    words = [*prefix, sys.executable, "-c", code, *arguments]
    return cuflight("record", "-o", folder, *options, "--", *words, **keys)


@pytest.mark.unsanitized
@pytest.mark.parametrize(("different", "warnings"), [(51_000, 1), (100, 0)])
def test_a_growing_cache_of_names_is_warned_of_once(tmp_path, different, warnings):
    result = python(tmp_path, REQUESTS, "51000", str(different))
    kept = [text for text in info(tmp_path)[0]["warnings"] if "Python's nvtx" in text]
    assert len(kept) == warnings
    assert all("cuflight.range(name)" in text and text in result.stderr for text in kept)


@pytest.mark.unsanitized
def test_nvtx_sees_no_tool_unless_it_is_traced(tmp_path):
    def attachment(**keys):
        return json.loads(python(tmp_path, IS_ATTACHED, **keys).stdout)

    tracer, domain = attachment()
    assert domain == "Domain"
    assert attachment(options=["--trace", "cuda"]) == [None, "DummyDomain"]
    assert attachment(prefix=["env", "CUFLIGHT_TRACE=cuda"]) == [tracer, "DummyDomain"]


def test_another_tool_keeps_nvtx_if_it_is_not_traced():
    other = {"NVTX_INJECTION64_PATH": "/opt/tool.so"}
    result = cuflight("env", "--trace", "cuda", env=other)
    assert "NVTX" not in result.stdout + result.stderr
