"""What stacks cost: the sampler, a blocking call, a launch site, and the ring's reach."""

import itertools
import json
import shutil
import sys
import time
from functools import partial
from pathlib import Path

from bench.measure import in_turn, report_of, show
from bench.size import replayed
from sim import replay
from support import RECORDINGS, stacks
from support.stacks import PROGRAMS, SOURCES

SCENES = sys.executable, SOURCES / "scenes.py"
WATCHED_SECONDS = 10  # so that it holds one sample that reads every thread
WATCHES_MAX = 5
DEPTH, CALLS = 30, 200_000


def sampler_cpu_ns(pid, name="cuflight-stack"):
    tasks = Path(f"/proc/{pid}/task").iterdir()
    ours = (task for task in tasks if (task / "comm").read_text() == f"{name}\n")
    return sum(int((task / "schedstat").read_text().split()[0]) for task in ours)


def sampler_percent(folder, threads, pause_s):
    words = [*SCENES, "workers", threads, pause_s]
    with stacks.running(words, stacks.variables(folder / "rings")) as process:
        assert json.loads(process.stdout.readline()) == "ready"
        time.sleep(2)
        cpu_ns, start_ns = sampler_cpu_ns(process.pid), time.monotonic_ns()
        time.sleep(WATCHED_SECONDS)
        share = (sampler_cpu_ns(process.pid) - cpu_ns) / (time.monotonic_ns() - start_ns)
    shutil.rmtree(folder / "rings")
    return 100 * share


def call_ns(folder, words, trace):
    """In light mode, where the simulated driver does the least."""
    settings = stacks.variables(folder / "rings", "light", CUFLIGHT_TRACE=trace)
    settings |= {"SIM_SWITCHES": "bench=1,launch_ns=0", "CUFLIGHT_MARKER_BUDGET": "0"}
    report = report_of(words, settings)
    shutil.rmtree(folder / "rings")
    return report["ns"]


def calls(folder, rounds):
    programs = {
        "Python": [*SCENES, "timed", PROGRAMS / "repeater.so"],
        "native": [PROGRAMS / "native"],
    }
    for (language, words), call in itertools.product(programs.items(), ("wait", "launch")):
        measure = partial(call_ns, folder, [*words, call, DEPTH, CALLS])
        contenders = {"off": partial(measure, "cuda"), "on": partial(measure, "cuda,stacks,sites")}
        results = in_turn(rounds, contenders)
        added = [on - off for off, on in zip(results["off"], results["on"], strict=True)]
        show(f"added to a {call}, {DEPTH} {language} frames deep", added, "ns")


def reach(folder):
    if not RECORDINGS.exists():
        print("The recordings are absent; set CUFLIGHT_RECORDINGS to their folder.")
        return
    for source in sorted(path for path in RECORDINGS.iterdir() if path.is_dir()):
        size = partial(replayed, folder / "rings", replay.load([source]))
        without, records = size("cuda,nvtx")
        if records:
            lost = 1 - without / size("default")[0]
            show(f"reach lost, {source.name}", [100 * lost], f"% ({records} records)")


def run(folder, rounds):
    for threads in 10, 100:
        for habit, pause_s in ("waking 10 times a second", 0.1), ("asleep", 3600):
            watches = range(min(rounds, WATCHES_MAX))
            percents = [sampler_percent(folder, threads, pause_s) for _ in watches]
            show(f"sampler, {threads} threads {habit}", percents, "% core")
    calls(folder, rounds)
    reach(folder)
