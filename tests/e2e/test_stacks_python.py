"""The Python frames in a ring are those that Python itself reports."""

import itertools
import json
import subprocess
import sys

import pytest

from support import DEPS, ROOT, info, sim, stacks
from support.stacks import CALL, LAUNCH, PROGRAMS, PYTHON_CUT, PYTHONS, SOURCES, Stacks

pytestmark = pytest.mark.unsanitized
SCENES = SOURCES / "scenes.py"


def frames_by_thread(found):
    return {str(stack.thread): stack.python for stack in found.threads if stack.python}


def check_threads(words, rings):
    with stacks.running([*words, SCENES, "threads"], stacks.variables(rings)) as process:
        expected = json.loads(process.stdout.readline())
        snapshot = stacks.snapshot_when(rings, stacks.all_still)
    assert frames_by_thread(snapshot) == expected and len(expected) == 9
    killed = Stacks(rings)
    assert frames_by_thread(killed) == expected
    assert killed.threads[0].thread == process.pid
    assert [stack.caveats for stack in killed.threads] == [0] * len(killed.threads)


@pytest.mark.parametrize("python", PYTHONS)
def test_every_thread_has_its_frames_in_a_snapshot_and_after_sigkill(tmp_path, python):
    check_threads([python], tmp_path / "rings")


@pytest.mark.full
def test_a_shared_python_that_is_loaded_after_the_tracer(tmp_path):
    library = DEPS / "python" / "3.10" / "lib" / "libpython3.10.so"
    home = f"PYTHONHOME={library.parents[1]}"
    check_threads(["env", home, PROGRAMS / "embedder", library], tmp_path / "rings")


@pytest.mark.parametrize("mode", ["full", "light"])
@pytest.mark.parametrize("python", PYTHONS)
def test_each_wait_and_launch_has_the_frames_that_made_it(tmp_path, python, mode):
    settings = stacks.variables(tmp_path, mode, CUFLIGHT_TRACE="sites")
    expected = json.loads(stacks.run([python, SCENES, "calls"], settings))
    found = Stacks(tmp_path)
    _module_load, *made = found.of(CALL, LAUNCH)
    assert [stack.python for stack in made] == expected
    for wait, launch in zip(made[::2], made[1::2], strict=True):
        assert (wait.reason, launch.reason, wait.caveats, launch.caveats) == (CALL, LAUNCH, 0, 0)
        assert any(name.startswith("cuCtxSynchronize") for name in found.names_of(wait))
        assert "kernel" in found.names_of(launch)
        assert wait.native and not launch.native


def test_depth_and_names_are_bounded(tmp_path):
    rings = tmp_path / "rings"
    with stacks.running([sys.executable, SCENES, "limits"], stacks.variables(rings)) as process:
        (_, (thread, expected)) = json.loads(process.stdout.readline()).items()
        found = stacks.snapshot_when(rings, stacks.all_still)
    (stack,) = (stack for stack in found.threads if stack.thread == int(thread))
    expected[1][:2] = "..." + "n" * 125, "..." + "\u6a21" * 102 + "/a?b??.py"
    assert (stack.python, stack.caveats) == (expected[:256], PYTHON_CUT)


def test_threads_that_do_not_fit_are_counted(tmp_path):
    rings = tmp_path / "rings"
    settings = stacks.variables(rings, CUFLIGHT_SIZE="4M")
    with stacks.running([sys.executable, SCENES, "crowd", 100], settings) as process:
        expected = json.loads(process.stdout.readline())
        found = stacks.snapshot_when(rings, stacks.all_still)
    kept = frames_by_thread(found)
    assert kept.items() <= expected.items() and str(process.pid) in kept
    assert len(kept) > 10 and len(kept) + found.left_out[0].count == len(expected) > len(kept)


def test_sites_keep_their_frames_once_the_catalog_is_full(tmp_path):
    settings = stacks.variables(tmp_path, CUFLIGHT_TRACE="sites", CUFLIGHT_SIZE="4M")
    stacks.run([sys.executable, SCENES, "sites", 300], settings)
    functions = [stack.python[1][0] for stack in Stacks(tmp_path).of(LAUNCH)]
    assert functions == [f"site{number}" for number in range(300)] * 2
    assert info(tmp_path)[0]["warnings"] == []


@pytest.mark.parametrize("version", ["3.99.0", "3.11.0b1"])
def test_an_unknown_version_gets_a_note_and_native_frames(tmp_path, version):
    source = f'const char *Py_GetVersion(void) {{ return "{version} (main)"; }}\n'
    source += "long PyCode_Type[64];\n"
    for (
        name
    ) in "InterpreterState_ThreadHead InterpreterState_Main GILState_GetThisThreadState".split():
        source += f"void Py{name}(void) {{ __builtin_trap(); }}\n"
    source += "void Py_IsFinalizing(void) { __builtin_trap(); }\n"
    library = tmp_path / "libfuture.so"
    subprocess.run(
        ["cc", "-shared", "-fPIC", "-o", library, "-xc", "-"], input=source, text=True, check=True
    )
    rings = tmp_path / "rings"
    sim.run(tmp_path, sim.Script().launch("one").sync(), env={"LD_PRELOAD": library})
    (warning,) = info(rings)[0]["warnings"]
    assert "no Python frames" in warning and warning.endswith(f"Python {version}")
    (stack,) = Stacks(rings).of(CALL)
    assert stack.native and not stack.python


@pytest.mark.parametrize(("mode", "seed"), [("full", 3), ("light", 4)])
@pytest.mark.parametrize("python", PYTHONS)
def test_ceaseless_sampling_changes_nothing_in_a_restless_program(tmp_path, python, mode, seed):
    assert stacks.churn(python, tmp_path, seed, 15, mode) > 10


@pytest.mark.full
@pytest.mark.timeout(3600)
def test_a_million_samples_change_nothing(tmp_path):
    pythons = [parameter.values[0] for parameter in PYTHONS]
    runs = itertools.cycle(itertools.product(["full", "light"], pythons))
    taken = seed = 0
    while taken < 1_000_000 or seed < 2 * len(pythons):
        mode, python = next(runs)
        count = stacks.churn(python, tmp_path, seed, 60, mode)
        assert count > 0
        taken, seed = taken + count, seed + 1
    print(f"{taken} samples in {seed} runs")


@pytest.mark.full
def test_the_table_of_offsets_is_what_the_headers_give():
    headers = DEPS.glob("python/*/include/python3.*")
    made = subprocess.check_output([ROOT / "tools" / "python_offsets.py", *headers], text=True)
    assert made == (ROOT / "src" / "tracer" / "stacks" / "python_layouts.h").read_text()
