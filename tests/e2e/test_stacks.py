"""Native frames, and when stacks are taken and how long they are kept."""

import json
import os
import platform
import re
import shutil
import signal
import subprocess
from pathlib import Path

import pytest

from support import cuflight, info, libcuda, light, offline, sim, stacks
from support.rings import region
from support.stacks import CALL, LAUNCH, NATIVE_CUT, PROGRAMS, SAMPLE, STALL, Stacks

SHAPES = ["plain", "alloca", "realigned", "large", "signal", "mutex", "syscall"]
STACKS_REGION = 7

# Each thread's real frames, without those that gdb adds for inlined functions and tail calls.
GDB_SCRIPT = """
import json
found = {}
for thread in gdb.selected_inferior().threads():
    thread.switch()
    frame, pcs = gdb.newest_frame(), found.setdefault(thread.ptid[1], [])
    while frame:
        pcs += [frame.pc()] * (frame.type() in (gdb.NORMAL_FRAME, gdb.SIGTRAMP_FRAME))
        frame = frame.older()
print("frames", json.dumps(found))
"""


def frames_by_gdb(pid, folder):
    """For each thread, its frames' files and offsets."""
    (folder / "frames.py").write_text(GDB_SCRIPT)
    words = ["gdb", "-nx", "-batch", "-p", str(pid), "-ex", "set backtrace past-main"]
    result = subprocess.run([*words, "-x", folder / "frames.py"], capture_output=True, text=True)
    if "ptrace: Operation not permitted" in result.stderr:
        pytest.skip("this machine does not let gdb attach")
    maps = Path(f"/proc/{pid}/maps").read_text()
    found = re.findall(r"^(\w+)-\S+ \S+ 0+ .* (/.*|\[vdso\])", maps, re.M)
    starts = [(int(at, 16), path.replace("[vdso]", "linux-vdso.so.1")) for at, path in found]

    def place(pc):
        start, path = max(entry for entry in starts if entry[0] <= pc)
        return path, pc - start

    threads = json.loads(re.search("^frames (.*)", result.stdout, re.M)[1])
    return {int(thread): list(map(place, pcs)) for thread, pcs in threads.items()}


def is_same_stack(ours, gdbs):
    """gdb gives the address after a call, and a ring gives one inside it. On aarch64, gdb finds a
    thread at the start of the system call that it has interrupted."""
    return len(ours) == len(gdbs) and all(
        frame.path == path and offset - frame.offset in ((0, 1) if depth else (0, 1, -3))
        for depth, (frame, (path, offset)) in enumerate(zip(ours, gdbs, strict=True))
    )


def functions_of(stack, program):
    offsets = [hex(frame.offset) for frame in stack.native if frame.path == str(program)]
    symbols = subprocess.check_output(["nm", "-n", "--defined-only", program], text=True)
    table = [(int(at, 16), name) for at, _, name in map(str.split, symbols.splitlines())]
    return [max(e for e in table if e[0] <= int(at, 16))[1].split(".")[0] for at in offsets]


def build_id_of(path):
    notes = subprocess.check_output(["readelf", "-n", path], text=True)
    return re.search(r"Build ID: (\w+)", notes)[1]


def await_threads(process, count):
    assert [process.stdout.readline() for _ in range(count)] == ["ready\n"] * count


@pytest.mark.parametrize(
    ("program", "scene"), [("native", "threads"), ("native_fp", "threads"), ("native", "filtered")]
)
def test_native_frames_are_those_that_gdb_finds(tmp_path, program, scene):
    """The filter kills the process if it calls process_vm_readv, as full mode does for names."""
    mode = "light" if scene == "filtered" else "full"
    rings, program = tmp_path / "rings", PROGRAMS / program
    with stacks.running([program, scene, *SHAPES], stacks.variables(rings, mode)) as process:
        await_threads(process, len(SHAPES))
        found = stacks.snapshot_when(rings, stacks.all_still)
        expected = frames_by_gdb(process.pid, tmp_path)
    sampled = {stack.name: stack for stack in found.threads}
    waits = {stack.name: stack for stack in found.of(CALL)}
    assert not any(name.startswith("cuflight") for name in sampled)
    assert is_same_stack(found.threads[0].native, expected[process.pid])
    shapes = list(SHAPES)
    if platform.machine() == "aarch64" and program.name == "native":
        # No function in that thread saves the frame pointer, which the thread's start needs.
        stack = sampled[shapes.pop(shapes.index("syscall"))]
        assert stack.caveats == NATIVE_CUT
        assert is_same_stack(stack.native, expected[stack.thread][:1])
    for shape in shapes:
        stack, gdbs = sampled[shape], expected[sampled[shape].thread]
        ours = [frame[:2] for frame in stack.native]
        assert stack.caveats == 0 and is_same_stack(stack.native, gdbs), f"{shape}\n{ours}\n{gdbs}"
        # The wait was made from the same function as the sleep, just before it.
        assert functions_of(waits[shape], program)[:2] == ["synchronize", "wait_then_sleep"]
        outer = len(functions_of(stack, program)) - 2
        assert functions_of(waits[shape], program)[-outer:] == functions_of(stack, program)[-outer:]
        assert waits[shape].native[-2:] == stack.native[-2:] and waits[shape].caveats == 0
        assert not any("cuflight-inject" in frame.path for frame in waits[shape].native)

    (module,) = {frame[2:] for frame in sampled["plain"].native if frame.path == str(program)}
    status = program.stat()
    assert module[1:] == (status.st_size, status.st_mtime_ns, build_id_of(program))


def test_a_deep_stack_is_cut_and_says_so(tmp_path):
    rings = tmp_path / "rings"
    with stacks.running(
        [PROGRAMS / "native", "threads", "deep"], stacks.variables(rings)
    ) as process:
        await_threads(process, 1)
        found = stacks.snapshot_when(rings, stacks.all_still)
    for stack in found.threads[-1], found.of(CALL)[-1]:
        assert stack.caveats == NATIVE_CUT and 120 < len(stack.native) <= 128


@pytest.mark.unsanitized  # ASan warns of swapcontext
def test_a_wait_on_a_coroutines_stack(tmp_path):
    stacks.run([PROGRAMS / "native", "coroutine"], stacks.variables(tmp_path))
    assert functions_of(Stacks(tmp_path).of(CALL)[-1], PROGRAMS / "native") == ["synchronize"]


@pytest.mark.parametrize("mode", ["full", "light"])
def test_a_library_that_replaces_another_is_not_taken_for_it(tmp_path, mode):
    """The last has the name of the one before it, and another build id."""
    rings, first, other = tmp_path / "rings", tmp_path / "first.so", tmp_path / "other.so"
    plugin = (PROGRAMS / "plugin.so").read_bytes()
    build_id, new_id = build_id_of(PROGRAMS / "plugin.so"), "ab" * 20
    rebuilt = plugin.replace(bytes.fromhex(build_id), bytes.fromhex(new_id))
    loads = [(first, plugin), (first, plugin), (other, plugin), (other, rebuilt)]
    words = [PROGRAMS / "native", "plugins", *(path for path, _ in loads)]
    with stacks.running(words, stacks.variables(rings, mode)) as process:

        def step():
            print(file=process.stdin, flush=True)
            return process.stdout.readline()

        addresses = []
        for path, contents in loads:
            path.write_bytes(contents)
            addresses.append(step())
            if path == first:  # replaced on the disk while it is loaded
                first.unlink()
                shutil.copy(PROGRAMS / "print_stacks", first)
            assert step() == "unloaded\n"
        assert process.wait() == 0
    frames = [frame for stack in Stacks(rings).of(CALL) for frame in stack.native]
    assert [
        (frame.path, frame.size_bytes, frame.build_id)
        for frame in frames
        if frame.path.startswith(str(tmp_path))
    ] == [
        *[(str(first), 0, build_id)] * 2,
        (str(other), len(plugin), build_id),
        (str(other), len(plugin), new_id),
    ]
    assert len(set(addresses)) < len(addresses), "no library got the address of an earlier one"


@pytest.mark.parametrize("mode", ["full", "light"])
def test_an_open_calls_stack_outlives_the_wrap_and_sigkill(tmp_path, mode):
    script = libcuda.Script().launch("done").sync().launch("stuck", duration_ns=libcuda.NEVER)
    script.sync_device().ready().wait()
    with script.loop(100):
        for _ in range(8):  # more than a lane holds, so that no block has one twice
            script.mark(os.urandom(4000).hex())
    with libcuda.start(
        tmp_path, script.ready().hang(), prefix=light.prefix("--mode", mode, "--size", "4M")
    ) as run:
        run.expect()
        run.wait_until_inside("cuCtxSynchronize")
        before = Stacks(run.rings).open
        run.proceed()
        run.expect()
        run.kill()
    found = Stacks(run.rings)
    (stack,), (call,) = found.open, found.open_calls
    assert (stack.thread, stack.correlation) == (call.thread, call.correlation)
    assert stack.native == before[0].native != [] and stack.reason == CALL
    assert found.of(CALL) == [] and info(run.rings)[0]["records"]["overwritten"] > 0


@pytest.mark.parametrize(
    ("mode", "trace", "waits", "launches"),
    [
        ("full", "default", 3, 0),
        ("full", "sites", 3, 2),
        ("full", "gpu,sites", 0, 4),
        ("full", "minimal", 0, 0),
        ("full", "cuda", 0, 0),
        ("light", "default", 2, 0),
        ("light", "sites", 2, 3),
        ("light", "cuda,nvtx", 0, 0),
    ],
)
def test_which_calls_have_stacks(tmp_path, mode, trace, waits, launches):
    script = libcuda.Script().launch("first").mark("begin").launch("second").set(bytes=8)
    script.copy("DtoD", bytes=8, api="cuMemcpyAsync").copy("DtoD", bytes=8, api="cuMemcpyDtoD")
    run = libcuda.run(
        tmp_path, script.sync(), prefix=light.prefix("--mode", mode, "--trace", trace)
    )
    found = Stacks(run.rings)
    (second,) = (work for work in found.work if work.name == "second")
    reasons = [s.reason for s in found.of(CALL, LAUNCH) if s.correlation >= second.correlation]
    assert (reasons.count(CALL), reasons.count(LAUNCH)) == (waits, launches)
    assert found.open == []


def test_nvtx_with_stacks_leaves_cupti_alone(tmp_path):
    script = sim.Script().mark("only").launch("unseen").ready().wait()
    with sim.start(tmp_path, script, env={"CUFLIGHT_TRACE": "nvtx,stacks"}) as run:
        run.expect()
        found = stacks.snapshot_when(run.rings, stacks.all_still)
    assert found.threads[0].native and found.work == []
    assert info(run.rings)[0]["cupti_version"] in (0, None)


def test_an_idle_process_logs_nothing_and_a_stall_that_passes_is_logged(tmp_path):
    script = sim.Script().mark("before").ready().wait().mark("after").ready().hang()
    with sim.start(tmp_path, script, env={"CUFLIGHT_SYNC_INTERVAL": "50ms"}) as run:
        run.expect()
        first = stacks.snapshot_when(run.rings, stacks.all_still)
        stalled = stacks.snapshot_when(run.rings, lambda s: s.threads[0].reason == STALL)
        later = stacks.snapshot_when(run.rings, bool)
        assert later.logged == []
        assert later.threads[0].start_ns == stalled.threads[0].start_ns <= first.threads[0].end_ns
        assert later.threads[0].end_ns > stalled.threads[0].end_ns
        run.proceed()
        run.expect()
        resumed = stacks.snapshot_when(run.rings, lambda s: s.logged)
    logged = next(stack for stack in resumed.logged if stack.thread == run.pid)
    assert (logged.reason, logged.native) == (STALL, stalled.threads[0].native)
    assert first.threads[0].reason in (SAMPLE, STALL)


def test_a_triggers_snapshot_has_a_sample(tmp_path):
    script = sim.Script().allocate(bytes=1 << 40, result=sim.OUT_OF_MEMORY).ready().hang()
    with sim.start(tmp_path, script, env={"CUFLIGHT_SNAPSHOT_ON": "error"}) as run:
        (snapshot,) = sim.wait_for(lambda: list(run.rings.glob("snapshots/*.ring")))
    assert Stacks(snapshot).threads[0].thread == run.pid


def test_a_paused_process_takes_no_samples(tmp_path):
    with sim.start(tmp_path, sim.Script().mark("start").ready().hang()) as run:
        run.expect()
        stacks.snapshot_when(run.rings, stacks.all_still)
        cuflight("pause", run.rings)
        taken = [stacks.snapshot_when(run.rings, bool).threads[0].end_ns for _ in range(3)]
    assert taken[1] == taken[2]


@pytest.mark.parametrize("point", ["stacks-payload:2", "stacks-header:2"])
def test_death_in_the_middle_of_a_sample_leaves_a_whole_one(tmp_path, point):
    script = sim.Script().mark("start").ready().hang()
    with sim.start(tmp_path, script, env={"CUFLIGHT_TEST_POINT": point}) as run:
        run.expect()
        cuflight("snapshot", run.rings, "-o", tmp_path / "first.ring")
        assert run.wait() == -signal.SIGKILL
    assert Stacks(run.rings).threads[0].thread == run.pid


def test_the_offline_writer_keeps_each_sort_of_stack(tmp_path):
    python, native = [["f", "a.py", 12], ["<module>", "a.py", 1]], [(7, 0x1234), (0, 0x99)]
    ring = offline.Ring().module("/lib/x.so", id=7, size_bytes=5, build_id=bytes(range(20)))
    ring.stack(python, reason="launch", thread=1, correlation=1, start_ns=100).wrap()
    ring.runtime("cudaFree", thread=1, correlation=2, start_ns=200, unfinished=True)
    ring.stack(python, native, "call", thread=1, correlation=2, start_ns=201)
    ring.stack(python[1:], last=True, thread=2, start_ns=50, end_ns=300)
    ring.stack(native=native, reason="crash", thread=3, start_ns=400)
    found = Stacks(offline.write(tmp_path, ring))
    (call,), (last,), (crash,) = found.open, found.threads, found.crashes
    frames = [("/lib/x.so", 0x1234, 7, 5, 0, bytes(range(20)).hex()), ("", 0x99, 0, 0, 0, "")]
    assert (call.python, call.native, call.correlation) == (python, frames, 2)
    assert [stack.correlation for stack in found.logged] == [2]
    assert (last.python, last.thread, last.end_ns - last.start_ns) == (python[1:], 2, 250)
    assert (crash.native, crash.thread, crash.start_ns) == (frames, 3, offline.ORIGIN_NS + 400)


def test_a_damaged_sample_gives_way_to_the_one_before(tmp_path):
    with sim.start(tmp_path, sim.Script().mark("start").ready().hang()) as run:
        run.expect()
        for _ in range(2):
            stacks.snapshot_when(run.rings, stacks.all_still)
    (ring,) = run.rings.glob("*.ring")
    newest_ns, image = Stacks(ring).threads[0].end_ns, bytearray(ring.read_bytes())
    units = region(image, STACKS_REGION)
    image[units.start + stacks.sample_count(ring) % 2 * len(units) // 4 + 50] ^= 1
    ring.write_bytes(image)
    assert 0 < Stacks(ring).threads[0].end_ns < newest_ns
