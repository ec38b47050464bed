"""Runs a program untraced and traced, and demands the same status and output of both."""

import contextlib
import errno
import os
import resource
import signal
import subprocess
from dataclasses import dataclass
from functools import cache, cached_property
from pathlib import Path

import pytest

from . import environment, events, info, program, recover_json, sim

PREFIX = "cuflight: "
TIMEOUT_S = 60
# So long that a test which waits for it fails.
NO_DEADLINE = {"CUFLIGHT_EXIT_TIMEOUT": "20m"}
SHORT_DEADLINE = {"CUFLIGHT_EXIT_TIMEOUT": "200ms"}
# For a test whose program forks after the tracer or the simulator has started its threads. ASan's
# allocator can be left locked in the child, which then hangs.
FORKS_WITH_THREADS = pytest.mark.unsanitized


def signal_steps(*steps):
    return [program("signal_steps"), *steps]


def process_steps(*steps):
    return [program("process_steps"), *steps]


@cache
def _refusal(*options):
    try:
        result = subprocess.run(["unshare", *options, "true"], capture_output=True, text=True)
    except FileNotFoundError as error:
        return str(error)
    return result.stderr.strip() if result.returncode else None


def unshared(*options):
    """The words that start a command in namespaces of its own. Skips where that is forbidden."""
    if refusal := _refusal("--map-root-user", *options):
        pytest.skip(f"namespaces are not permitted here: {refusal}")
    return ["unshare", "--map-root-user", *options]


def on_tmpfs(options, words):
    """Runs with "small" mounted in a private namespace, and then copies it to "rings"."""
    script = (
        f"mkdir -p small && mount -t tmpfs -o {options} none small || exit 98; "
        'CUFLIGHT_OUTPUT=small "$@"; status=$?; cp -rT small rings; exit $status'
    )
    return [*unshared("--mount"), "sh", "-c", script, "sh", *words]


def fixed_layout():
    """The words that start a command without address randomisation, where that is permitted. GCC
    12's ThreadSanitizer cannot cope with that of recent kernels."""
    words = ["setarch", "--addr-no-randomize"]
    return [] if subprocess.run([*words, "true"]).returncode else words


def on_read_only_disk(folder, *words, env=None):
    script = 'mount --bind "$0" "$0" && mount -o remount,bind,ro "$0" && exec "$@"'
    words = [*unshared("--mount"), "sh", "-c", script, folder, *words]
    return subprocess.run(words, env=environment(**env or {}), capture_output=True, text=True)


def fill(folder):
    """Takes the last byte of the folder's filesystem, which must be the test's own."""
    with (folder / "filler").open("ab", buffering=0) as filler, pytest.raises(OSError) as full:
        while True:
            filler.write(bytes(1 << 20))
    assert full.value.errno == errno.ENOSPC


@dataclass
class Outcome:
    status: int
    stdout: str
    stderr: str
    rings: Path

    @property
    def said(self):
        """The tracer's lines on stderr."""
        return [line for line in self.stderr.splitlines() if line.startswith(PREFIX)]

    @property
    def visible(self):
        """All that must not depend on tracing."""
        errors = [line for line in self.stderr.splitlines() if not line.startswith(PREFIX)]
        return self.status, self.stdout, errors

    @cached_property
    def processes(self):
        return info(self.rings)

    @property
    def process(self):
        (only,) = self.processes
        assert only["damaged_blocks"] == 0
        return only

    @property
    def ending(self):
        """The ring's account, in the form of `status`; None if it has none."""
        ending = self.process["ending"]
        assert ending["how"] != "running"
        return -ending["signal"] if ending["how"] == "signal" else ending["status"]

    @cached_property
    def document(self):
        return recover_json(self.rings)

    def names(self, *categories):
        """In order of time. By default, of NVTX's ranges and marks."""
        found = events(self.document, *categories or ("user_annotation", "nvtx_mark"))
        return [event["name"] for event in sorted(found, key=lambda event: event["ts"])]


def _prepare_child():
    resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
    for number in signal.SIGHUP, signal.SIGINT:  # ignored if the tests run in the background
        signal.signal(number, signal.SIG_DFL)


def run(folder, words, *, traced=True, when_ready=None, switches=None, env=None):
    """Runs in `folder`. Each "ready" that it prints calls `when_ready(process)`, and is answered
    with one byte of input."""
    rings = folder / "rings"
    variables = {"SIM_DRIVER": sim.DRIVER} | sim.variables(switches)
    variables |= sim.tracing(rings) if traced else {}
    errors = folder / "stderr"
    with errors.open("w") as error_file:
        process = subprocess.Popen(
            [str(word) for word in words],
            env=environment(**variables | (env or {})),
            cwd=folder,
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            stderr=error_file,
            bufsize=0,
            start_new_session=True,
            preexec_fn=_prepare_child,
        )
    output = ""
    with process:
        try:
            for line in process.stdout:
                output += line.decode()
                if line == b"ready\n":
                    if when_ready:
                        when_ready(process)
                    with contextlib.suppress(BrokenPipeError):
                        process.stdin.write(b"\n")
            process.wait(TIMEOUT_S)
        finally:
            if process.returncode is None:
                os.killpg(process.pid, signal.SIGKILL)
    return Outcome(process.returncode, output, errors.read_text(), rings)


def compare(folder, words, status=0, *, quiet=True, **options):
    """Returns the traced run. With `quiet`, the tracer must have had nothing to say."""
    untraced = run(folder, words, traced=False, **options)
    assert untraced.status == status, untraced.stderr
    traced = run(folder, words, **options)
    assert traced.visible == untraced.visible
    assert not (quiet and traced.said), traced.said
    return traced


def send(number):
    """A `when_ready` that signals the program."""
    return lambda process: process.send_signal(number)
