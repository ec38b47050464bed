"""Builds rings from lists of events, with no traced process and no waiting.

    ring = offline.Ring(rank=0, world_size=2)
    ring.runtime("cudaLaunchKernel", start_ns=100, end_ns=200, thread=1, correlation=1)
    ring.kernel("gemm", start_ns=300, end_ns=900, stream=7, correlation=1)
    ring.range("step", start_ns=50, thread=1, unfinished=True)  # with no end, it is still open
    folder = offline.write(tmp_path, ring.end(signal=9, at_ns=5000))

Times are nanoseconds after ORIGIN_NS. src/writer/offline.h has the rules.
"""

import subprocess
from functools import partial
from pathlib import Path

from . import BUILD

WRITE_RINGS = BUILD / "tests" / "offline" / "write_rings"
ORIGIN_NS = 1_767_225_600 * 10**9  # 2026-01-01T00:00:00Z
FIRST_PID = 1000
NEVER = object()

# Each list is in the order of its enumeration in C.
FLAGS = "untimed unfinished salvaged clock_step truncated registered start_end colored".split()
PAUSE_REASONS = [None, "range", "delay", "duration", "program", "command"]
CUDA_STATES = ["not_started", "tracing", "not_wanted", "unavailable", "stopped"]
STACK_REASONS = [None, "sample", "stall", "call", "launch", "crash"]
OUTCOMES = ["logged", "ended_thread", "ended_program"]
HARDWARE_TYPES = (
    "unknown xid corrected_ecc uncorrected_ecc remapped_rows remap_pending remap_failed"
    " pcie_replays recovery_advised gpu_lost"
).split()
EXIT, SIGNAL, UNKNOWN = 1, 2, 3


class Refused(Exception):
    """The writer did not accept its input."""


def _word(value):
    if isinstance(value, bool):
        value = int(value)
    word = value if isinstance(value, bytes) else str(value).encode()
    if b"\0" in word:
        raise Refused(f"{value!r} has a NUL in it")
    return word + b"\0"


def _command(*words):
    return b"".join(map(_word, (len(words), *words)))


def _pairs(values):
    return [word for pair in values.items() for word in pair]


class Ring:
    """One process. Other keywords are attributes, such as `rank`, `world_size`, `job`, `command`.

    The name of a kind is a method that adds a record: `ring.kernel("gemm", start_ns=1, ...)`. Its
    keywords are the fields in src/format/kinds.c and the FLAGS. Every method returns the ring.
    """

    def __init__(
        self,
        *,
        pid=None,
        parent_pid=0,
        run_id=0,
        file_id=0,
        started_ns=0,
        origin_ns=ORIGIN_NS,
        **attributes,
    ):
        self.pid, self.origin_ns, self.path = pid, origin_ns, None
        self._started_ns, self._ids = origin_ns + started_ns, (parent_pid, run_id, file_id)
        given = {"host": "node", "program": "program"} | attributes
        self._attributes = {key: value for key, value in given.items() if value is not None}
        self._commands = []
        self.end()

    def _wall(self, time_ns):
        return 0 if time_ns is None else self.origin_ns + time_ns

    def _add(self, *words):
        self._commands.append(_command(*words))
        return self

    def __getattr__(self, kind):
        if kind.startswith("_"):
            raise AttributeError(kind)
        return partial(self.add, kind)

    def add(self, kind, name="", **fields):
        flags = sum(1 << bit for bit, flag in enumerate(FLAGS) if fields.pop(flag, False))
        fields["flags"] = fields.get("flags", 0) | flags
        for time in "start_ns", "end_ns":
            fields[time] = self._wall(fields.get(time))
        return self._add("record", kind, name, *_pairs(fields))

    def stack(self, python=(), native=(), reason="sample", last=False, **fields):
        """`python` has (function, file, line) and `native` has (module id, offset), each from the
        innermost frame. With `last`, it is part of the last sample of all threads."""
        lines = [f"P\t{function}\t{file}\t{line}\n" for function, file, line in python]
        lines += [f"N\t{module:x}\t{offset:x}\n" for module, offset in native]
        reason = STACK_REASONS.index(reason)
        return self.add("stack", "".join(lines), reason=reason, unfinished=last, **fields)

    def module(self, path, build_id=b"", **fields):
        words = (int.from_bytes(build_id[at : at + 8], "little") for at in range(0, 32, 8))
        fields |= {f"build_id_{index}": word for index, word in enumerate(words)}
        return self.add("module", str(path), build_id_bytes=len(build_id), **fields)

    def extend(self, events):
        """Adds dicts that have a "kind", perhaps a "name", and fields."""
        for event in events:
            self.add(**event)
        return self

    def pause(self, at_ns, reason="command"):
        return self._add("pause", self._wall(at_ns), PAUSE_REASONS.index(reason))

    def resume(self, at_ns):
        return self.pause(at_ns, None)

    def source(self, name, *kinds, at_ns=None):
        """From then on, by default from the start, it records these kinds. None stops it."""
        return self._add("source", self._wall(at_ns) or self._started_ns, name, *kinds)

    def warn(self, text, cuda_problem=False):
        return self._add("warning", cuda_problem, text)

    def crash(
        self,
        signal,
        *,
        at_ns,
        thread=1,
        code=0,
        sender_pid=0,
        address=None,
        thread_name="program",
        abort_message="",
        exception_type="",
        exception_what="",
        stack_overflow=False,
    ):
        """Its stack and the ending are given separately. The C++ type is mangled."""
        numbers = int(signal), code, sender_pid, address is not None, address or 0, stack_overflow
        texts = thread_name, abort_message, exception_type, exception_what
        return self._add("crash", self._wall(at_ns), thread, *numbers, *texts)

    def exception(
        self, type, message="", frames=(), *, at_ns, thread=1, outcome="ended_program", cause=None
    ):
        """Frames: (function, file, line), innermost first. A cause is (type, message, frames)."""
        words = [self._wall(at_ns), thread, OUTCOMES.index(outcome)]
        for *texts, traceback in filter(None, [(type, message, frames), cause]):
            words += [*texts, len(traceback), *(word for frame in traceback for word in frame)]
        return self._add("exception", *words)

    def driver_message(self, text, *, at_ns, thread=1, error=True):
        return self._add("driver_message", self._wall(at_ns), thread, error, text)

    def hardware(
        self, type, code=0, *, at_ns, count=1, device=0, preexisting=False, other_instance=False
    ):
        what = HARDWARE_TYPES.index(type), code, preexisting | other_instance << 1
        return self._add("hardware", self._wall(at_ns), count, device, *what)

    def stderr(self, text, *, at_ns):
        return self._add("stderr", self._wall(at_ns), text)

    def versions(self, **versions):
        for name, version in versions.items():
            self._add("software", name, version)
        return self

    def wrap(self):
        """Loses the records so far, as a full ring would."""
        return self._add("wrap")

    def trigger(self, text, matched=True, fired=0, held_back=0, failed=0):
        return self._add("trigger", text, matched, fired, held_back, failed)

    def snapshot(self, reason="", event="", start_ns=None, end_ns=None, result=0, open=False):
        """Makes the ring a snapshot, taken at its end. The rest describes a trigger's event."""
        times = self._wall(start_ns), self._wall(end_ns)
        return self._add("snapshot", reason, event, *times, result, open)

    def vitals_after_death(self, **fields):
        return self._add("vitals_after_death", *_pairs(fields))

    def end(
        self,
        *,
        exit=None,
        signal=None,
        at_ns=None,
        witnessed=False,
        replaced=False,
        flushed=None,
        last_signal=0,
        last_signal_ns=None,
        running=False,
        cuda="not_started",
        cupti_version=0,
        dropped=0,
        truncated_names=0,
        alive_ns=None,
        silent_ns=0,
        flushed_ns=None,
    ):
        """With no `exit` or `signal`, nobody saw the end and `at_ns` is the last heartbeat. By
        default `at_ns` is the end of the latest record, and only an exit has `flushed`. `running`
        needs a `snapshot`.

        `alive_ns` is its last sign of life, if that came before `at_ns`. With `silent_ns` it was
        seen frozen for that long afterwards. `flushed_ns` is when its last flush began, or NEVER;
        by default the ring does not say."""
        how = EXIT if exit is not None else SIGNAL if signal else UNKNOWN
        flushed = how == EXIT if flushed is None else flushed
        ending = how, int(exit or signal or 0), self._wall(at_ns), witnessed, replaced, flushed
        signals = int(last_signal), self._wall(last_signal_ns)
        counts = cupti_version, dropped, truncated_names
        flush = flushed_ns is not None, 0 if flushed_ns is NEVER else self._wall(flushed_ns)
        life = self._wall(alive_ns), silent_ns, *flush
        state = running, CUDA_STATES.index(cuda)
        self._end = _command("finish", *ending, *signals, *state, *counts, *life)
        return self

    def commands(self):
        identity = self._started_ns, self.pid, *self._ids
        opening = _command("ring", self.path, *identity, *_pairs(self._attributes))
        return b"".join([opening, *self._commands, self._end])


def write(folder, *rings, program=WRITE_RINGS):
    """Writes the rings into the folder and returns it. Sets each one's `path`, and its `pid` if it
    had none."""
    return write_folders({folder: rings}, program=program)[0]


def write_folders(rings_by_folder, program=WRITE_RINGS):
    """The same for many folders at once, in one run of the program."""
    commands = []
    for folder, rings in rings_by_folder.items():
        Path(folder).mkdir(parents=True, exist_ok=True)
        for number, ring in enumerate(rings, len(list(Path(folder).glob("*.ring")))):
            ring.pid = FIRST_PID + number if ring.pid is None else ring.pid
            ring.path = Path(folder) / f"{number}.ring"
            commands.append(ring.commands())
    result = subprocess.run([program], input=b"".join(commands), capture_output=True)
    errors = result.stderr.decode(errors="replace").strip()
    if result.returncode == 1 and "Sanitizer" not in errors:
        raise Refused(errors)
    assert result.returncode == 0, errors
    return [Path(folder) for folder in rings_by_folder]
