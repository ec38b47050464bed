"""The concurrent parts, built with ThreadSanitizer. conftest.py collects its findings."""

import contextlib
import fcntl
import json
import subprocess

import pytest

from support import BUILD, ROOT, environment, sim, twins

pytestmark = pytest.mark.unsanitized

TSAN = BUILD / "tsan"
PROGRAM, DRIVER = "tests/programs/process_steps", "tests/sim/libsimdriver.so"
TRACER, CUPTI = "src/tracer/libcuflight-inject.so", "tests/sim/libcupti.so"


@contextlib.contextmanager
def alone():
    """Both tests use one build folder."""
    with (BUILD / "tsan.lock").open("w") as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)
        yield


@alone()
def build(*more_targets):
    options = json.loads((BUILD / "meson-info" / "intro-buildoptions.json").read_text())
    headers = next(option["value"] for option in options if option["name"] == "nvidia_include")
    settings = ["-Dtests=true", "-Db_sanitize=thread", "-Doptimization=1"]
    settings += [f"-Dnvidia_include={','.join(headers)}"] if headers else []
    again = ["--reconfigure"] if (TSAN / "build.ninja").exists() else []
    subprocess.run(["meson", "setup", *again, *settings, TSAN, ROOT], check=True)
    (cupti,) = {path.stem for path in (TSAN / "tests" / "sim").glob("libcupti.so.*.p")}
    targets = [PROGRAM, DRIVER, TRACER, f"tests/sim/{cupti}", *more_targets]
    subprocess.run(["ninja", "-C", TSAN, *targets], check=True)


def test_no_data_race(tmp_path):
    build()
    # NVTX's own start, which races by design, comes before any thread does.
    steps = ["mark:start", "gpu:init_nvtx", "gpu:init"]
    # More threads than lanes, a ring that grows and wraps, frequent flushes and syncs, and an exit
    # while threads still launch.
    steps += ["busy:launch busy", "live_threads:40", "short_threads:50"]
    steps += ["gpu:serve threads=3 count=40", "gpu:call cudaDeviceReset", "flood:100000"]
    env = sim.variables({"buffers": "thread"}, TSAN / CUPTI) | {
        "SIM_DRIVER": TSAN / DRIVER,
        "CUDA_INJECTION64_PATH": TSAN / TRACER,
        "NVTX_INJECTION64_PATH": TSAN / TRACER,
        "CUFLIGHT_SIZE": "5M",
        "CUFLIGHT_FLUSH_INTERVAL": "10ms",
        "CUFLIGHT_SYNC_INTERVAL": "100ms",
        "CUFLIGHT_SNAPSHOT_ON": "*>1ms,kernel>1us,sync>1us,graph>1us,gap>1us,stall>1ms,error",
    }
    traced = twins.run(tmp_path, [*twins.fixed_layout(), TSAN / PROGRAM, *steps], env=env)
    assert traced.status == 0, traced.stderr
    assert traced.process["records"]["overwritten"] > 0
    assert traced.process["kinds"]["kernel"] > 0
    assert any(trigger["fired"] for trigger in traced.process["triggers"])


@pytest.mark.full
@pytest.mark.timeout(900)
def test_no_data_race_in_the_commands_that_read_on_several_threads(tmp_path):
    build("tools/cuflight")
    script = sim.Script()
    with script.loop(20_000), script.range("step"):
        script.launch("forward", duration_ns=1000).launch("backward", duration_ns=1000)
        script.copy("DtoH", bytes=64, duration_ns=1000).sync()
    run = sim.run(tmp_path, script, env={"CUFLIGHT_TRACE": "sites"})
    commands = [["stats"], ["stats", "-r", "lines"], ["advise"], ["explain"]]
    commands += [["report", "-o", "report.html"]]
    commands += [["recover", "-o", f"trace.{end}"] for end in ("json.gz", "pftrace", "sqlite")]
    for words in commands:
        words = [TSAN / "tools/cuflight", *words, run.rings]
        subprocess.run([*twins.fixed_layout(), *words], env=environment(), cwd=tmp_path, check=True)
