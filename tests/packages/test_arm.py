"""The build for aarch64 under qemu, with no help from binfmt_misc."""

import os
import platform
import re
import shlex
import shutil
import signal
import sys

import pytest

from support import CUFLIGHT, ROOT, arm_system, sim, workload
from support.packages import (
    BINARIES,
    BUILDS,
    assert_reads,
    assert_tagged_truly,
    cross_setup,
    made_once,
    old_glibc,
    record_and_kill,
    record_light_and_kill,
    run,
    toolchain,
    unpack,
)

pytestmark = [
    pytest.mark.full,
    pytest.mark.unsanitized,
    pytest.mark.timeout(1800),
    pytest.mark.skipif(platform.machine() != "x86_64", reason="the other side is x86-64"),
]

ARCH = "aarch64"
TESTS_BUILD = BUILDS / f"{ARCH}-tests"
RING_AND_NVTX = [f"tests/e2e/test_{name}.py" for name in ("nvtx", "ring_file", "kill_points")]


def make(folder):
    run(ROOT / "tools/package", "--arch", ARCH, "--output", folder, "--build", BUILDS / ARCH)
    unpack(folder, folder).rename(folder / "prefix")
    cross_setup(TESTS_BUILD, ARCH, "-Dtests=true", "-Dtest_points=true", "-Dwerror=true")
    run("ninja", "-C", TESTS_BUILD)


@pytest.fixture(scope="module")
def made(tmp_path_factory):
    return made_once(tmp_path_factory, "arm-packages", make)


def emulator(root=None):
    """The words that start a program. Its stack cannot grow, and the demangler needs much."""
    return [shutil.which("qemu-aarch64"), "-L", root or old_glibc(ARCH), "-s", str(128 << 20)]


def wrap(program, script, words):
    """A script can be started by anything, an emulated program included."""
    script.parent.mkdir(parents=True, exist_ok=True)
    script.write_text(f'#!/bin/sh\nexec {shlex.join(map(str, [*words, program]))} "$@"\n')
    script.chmod(0o755)
    return script


def run_tests(folder, words, *selection, traced_programs_get=()):
    """Runs some of the other tests on a twin of the build in which every program is a script."""
    for path in TESTS_BUILD.rglob("*"):
        twin = folder / "build" / path.relative_to(TESTS_BUILD)
        if path.is_dir() or not os.access(path, os.X_OK):
            continue
        if ".so" in path.suffixes:
            twin.parent.mkdir(parents=True, exist_ok=True)
            twin.symlink_to(path)
        else:
            traced = path.parent.name in ("programs", "sim")
            wrap(path, twin, [*words, *(traced_programs_get if traced else ())])
    pytest_words = [sys.executable, "-m", "pytest", "-q", "--basetemp", folder / "tmp"]
    env = {"CUFLIGHT_BUILD": folder / "build"}
    print(run(*pytest_words, "-m", "not full", *selection, env=env, cwd=ROOT))


def test_units_and_released_formats(made, tmp_path):
    # Debian's cmocka needs Debian's C library.
    words = emulator(toolchain(ARCH) / "debian")
    run_tests(tmp_path, words, "tests/unit", "tests/compatibility")


def test_ring_and_nvtx_on_glibc_2_17(made, tmp_path):
    one_seed = ["-k", "not random_moments or random_moments and [0]"]
    run_tests(tmp_path, emulator(), *RING_AND_NVTX, "tests/e2e/test_survival.py", *one_seed)


def test_ring_and_nvtx_on_64_kib_pages(made, tmp_path):
    # qemu's own -p maps a file only as far as it then reaches, and a ring grows.
    preload = ["-E", f"LD_PRELOAD={TESTS_BUILD}/tests/programs/liblarge_pages.so"]
    no_other_preload = ["-k", "not risky_filesystem"]
    words = emulator(toolchain(ARCH) / "debian")
    run_tests(tmp_path, words, *RING_AND_NVTX, *no_other_preload, traced_programs_get=preload)


@pytest.mark.parametrize(
    "selection",
    [
        ["tests/e2e/test_stacks.py", "tests/e2e/test_stacks_python.py"],
        ["tests/crashes/test_signals.py"],
        ["tests/crashes/test_python.py", "-k", "not uvicorn"],
    ],
    ids=["stacks", "signals", "exceptions"],
)
def test_stacks_and_crashes_on_an_arm_kernel(made, tmp_path, selection):
    words = ["env", f"CUFLIGHT_BUILD={TESTS_BUILD}", "python3", "-m", "pytest", "-q"]
    words += ["-p", "no:cacheprovider", "--color=no", "-m", "not full", *selection]
    print(arm_system.run(words, tmp_path, TESTS_BUILD))


def test_packages_load_on_64_kib_pages_and_glibc_2_17(made):
    assert_tagged_truly(made, ARCH)
    for binary in BINARIES:
        segments = run("readelf", "--wide", "--segments", made / "prefix" / binary)
        assert set(re.findall(r"LOAD .* (\w+)\n", segments)) == {"0x10000"}


@pytest.fixture
def sides(made, tmp_path):
    """Each side's command and simulator."""
    programs = made / "prefix/bin/cuflight", TESTS_BUILD / "tests/sim/simgpu"
    arm = [wrap(path, tmp_path / "arm" / path.name, emulator()) for path in programs]
    return {"arm": arm, "x86": [CUFLIGHT, sim.SIMGPU]}


def assert_both_read_alike(sides, folder):
    for words in (
        ["info", "--json"],
        ["explain", "--json"],
        ["stats", "--format", "json"],
        ["recover", "--format", "json", "-o", "-"],
    ):
        arm, x86 = (run(command, *words, "rings", cwd=folder) for command, _ in sides.values())
        assert arm.splitlines() == x86.splitlines()


@pytest.mark.parametrize("writer", ["arm", "x86"])
def test_killed_program_is_read_on_both_sides(sides, tmp_path, writer):
    command, simgpu = sides[writer]
    record_and_kill([command], tmp_path, simgpu)
    for reader, _ in sides.values():
        assert_reads([reader], tmp_path)
    assert_both_read_alike(sides, tmp_path)


@pytest.mark.parametrize("writer", ["arm", "x86"])
@pytest.mark.parametrize("status", [0, -signal.SIGKILL], ids=["clean", "killed"])
def test_wrapped_ring_is_read_on_both_sides(sides, tmp_path, writer, status):
    script = workload.add_rounds(sim.Script(), 2 * workload.ROUNDS_PER_LAP).sync()
    (tmp_path / "script").write_text(str(script.signal(-status) if status else script))
    command, simgpu = sides[writer]
    words = [command, "record", "-o", "rings", "--", simgpu, "script"]
    run(*words, env=workload.SETTINGS, cwd=tmp_path, status=status)
    summary = run(CUFLIGHT, "info", "rings", cwd=tmp_path)
    assert re.search(r"0 dropped, [1-9][\d,]* overwritten, 0 damaged", summary)
    assert_both_read_alike(sides, tmp_path)


@pytest.mark.parametrize("player", ["simcuda", "simcuda-linked"])
def test_light_mode(made, sides, tmp_path, player):
    simulator = TESTS_BUILD / "tests/sim/libcuda"
    script = wrap(simulator / player, tmp_path / player, emulator())
    maps = record_light_and_kill(sides["arm"][:1], tmp_path, simulator, script)
    assert str(made / "prefix/lib/cuflight/libcuflight-preload.so") in maps


@pytest.mark.parametrize("glibc", ["2.17", "Debian's"])
def test_dlsym_still_knows_its_caller(made, glibc):
    """If RTLD_NEXT counted from our library, the program would miss the other library's getpgrp in
    one order, and that would find itself in the other."""
    words = emulator(None if glibc == "2.17" else toolchain(ARCH) / "debian")
    programs = TESTS_BUILD / "tests/programs"
    ours, other = (
        made / "prefix/lib/cuflight/libcuflight-preload.so",
        programs / "libother_wrapper.so",
    )
    for order in f"{ours}:{other}", f"{other}:{ours}":
        output = run(*words, "-E", f"LD_PRELOAD={order}", programs / "next_lookup")
        assert output == f"{ours.name} 4711\n"
