"""The simulated libcuda.so.1 does what docs/internals/simulator.md says."""

import subprocess
import sys
from pathlib import Path

import pytest

from support import CUFLIGHT, audit, environment, events, libcuda, recover_json, sim
from support.libcuda import CAPTURED, FAULTED, FINISHED, NEVER, STARTED, Script
from support.twins import FORKS_WITH_THREADS

NOT_INITIALIZED, NOT_READY = 3, 600
INVALIDATED, UNJOINED = 901, 904
BLOCKING = 1
MILLISECOND = 10**6


def finished(run, kind="kernel"):
    return [entry.name for entry in run.truth(kind) if entry.progress & FINISHED]


def calls(run):
    return [entry.name for entry in run.truth("driver")]


@pytest.mark.parametrize("streams", libcuda.STREAMS)
@pytest.mark.parametrize("lookup", libcuda.LOOKUPS)
def test_every_way_of_finding_the_driver_reaches_the_same_calls(tmp_path, lookup, streams):
    script = Script().launch("plain", expect=0).launch("kernel", library=1, expect=0)
    script.launch("function", library=2, cluster=(1, 1, 1), expect=0)
    script.launch("hidden", internal=1, expect=0)
    script.copy("DtoH", bytes=8, api="cuMemcpyDtoH", expect=0)
    run = libcuda.run(tmp_path, script, lookup=lookup, streams=streams)
    assert finished(run) == ["plain", "kernel", "function", "hidden"]
    suffix, copy_suffix = ("_ptsz", "_ptds") if streams == "per_thread" else ("", "")
    assert [name for name in calls(run) if name.startswith(("cuLaunch", "cuMemcpy"))] == [
        *[f"cuLaunchKernel{suffix}"] * 2,
        f"cuLaunchKernelEx{suffix}",
        f"cuMemcpyDtoH_v2{copy_suffix}",
    ]
    assert (run.truth("kernel")[0].stream == 7) == (streams == "legacy")


@pytest.mark.parametrize("lookup", libcuda.LOOKUPS)
def test_an_old_driver_lacks_newer_functions(tmp_path, lookup):
    script = Script().launch("node", graph=1).launch_graph(graph=1).sync(expect=0).write(expect=0)
    assert finished(libcuda.run(tmp_path, script, lookup=lookup, driver=535)) == ["node"]
    run = libcuda.run(tmp_path, script, status=2, lookup=lookup, driver=470)
    assert finished(run) == ["node"]
    assert "has no cuStreamWriteValue32_v2" in run.stderr


def test_a_hang_stops_its_stream_and_those_that_wait_for_it(tmp_path):
    script = Script().stream(stream=10, type=BLOCKING).launch("before").write(value=1)
    script.launch("stuck", duration_ns=NEVER).write(value=2).record_event(event=1)
    script.launch("free", stream=9).launch("behind_legacy", stream=10)
    script.wait_event(stream=11, event=1).launch("behind_event", stream=11)
    script.sync(stream=9, expect=0).query(stream=10, expect=NOT_READY)
    with libcuda.start(tmp_path, script.sync().ready().hang()) as run:
        run.expect("ready")
        run.wait_until_settled()
        sim.wait_for(lambda: run.truth("kernel")[1].progress & STARTED)
        run.kill()
    assert finished(run) == ["before", "free"]
    assert [write.value for write in run.truth("write") if write.progress & FINISHED] == [1]
    unreturned = [call.name for call in run.truth("driver") if not call.progress & FINISHED]
    assert unreturned == ["cuStreamSynchronize"]


def test_the_queue_blocks_at_1022(tmp_path):
    script = Script().launch("stuck", duration_ns=NEVER)
    with script.loop(1022):
        script.launch("queued")
    with libcuda.start(tmp_path, script.ready().hang()) as run:
        run.expect("ready")
        assert len(run.truth("kernel")) == 1022
        assert calls(run).count("cuLaunchKernel") == 1023


def test_a_fault_turns_sticky_later_and_ends_only_its_context(tmp_path):
    script = Script().launch("good").launch("bad", fault=700, reported_after=2)
    script.write(value=1, expect=0).launch("lost", expect=0).launch("refused", expect=700)
    script.allocate(bytes=1, expect=700).launch("elsewhere", device=1).sync(device=1, expect=0)
    run = libcuda.run(tmp_path, script.reset().launch("after_reset").sync(expect=0))
    assert finished(run) == ["good", "elsewhere", "after_reset"]
    assert [kernel.name for kernel in run.truth("kernel") if kernel.progress & FAULTED] == ["bad"]
    assert not run.truth("write")[0].progress & FINISHED


def test_switches_make_calls_fail(tmp_path):
    script = Script().write(expect=801).launch("gemm").sync(expect=0)
    assert not libcuda.run(tmp_path, script, switches={"write_result": 801}).truth("write")
    libcuda.run(tmp_path, Script().init(expect=100), switches={"devices": 0})


def test_a_host_function_holds_up_its_stream(tmp_path):
    script = Script().host_function(duration_ns=NEVER).launch("behind")
    script.launch("beside", stream=9, duration_ns=MILLISECOND).sync(stream=9)
    assert finished(libcuda.run(tmp_path, script.query(expect=NOT_READY))) == ["beside"]


def test_the_log_shows_a_write_that_ends_an_overlap(tmp_path):
    script = Script().write(value=1).launch("plain").launch("early", programmatic=1)
    run = libcuda.run(tmp_path, script.write(value=2).launch("early", programmatic=1))
    harmful = [w.value for w in run.truth("write") if w.progress & libcuda.BEFORE_PROGRAMMATIC]
    assert harmful == [2]


def test_captured_work_runs_only_when_its_graph_is_launched(tmp_path):
    script = Script().begin_capture(stream=9).launch("first", stream=9).write(stream=9, value=5)
    script.record_event(stream=9, event=1).wait_event(stream=10, event=1)
    script.launch("joined", stream=10).record_event(stream=10, event=2)
    script.wait_event(stream=9, event=2).end_capture(stream=9, graph=1, expect=0)
    run = libcuda.run(tmp_path, script.launch_graph(graph=1).launch_graph(graph=1).sync())
    assert [k.name for k in run.truth("kernel") if k.progress == CAPTURED] == ["first", "joined"]
    assert finished(run) == ["first", "joined"] * 2
    assert len(finished(run, "write")) == len(finished(run, "graph")) == 2


@pytest.mark.parametrize(
    ("mode", "lines", "ending", "culprit"),
    [
        ("global", ["launch legacy expect=906"], INVALIDATED, "cuLaunchKernel"),
        ("relaxed", ["sync stream=9 expect=900"], INVALIDATED, "cuStreamSynchronize"),
        ("global", ["thread 1", "allocate bytes=1 expect=900"], INVALIDATED, "cuMemAlloc_v2"),
        ("global", ["thread 1", "capture_mode relaxed", "allocate bytes=1 expect=0"], 0, None),
        ("thread_local", ["thread 1", "allocate bytes=1 expect=0"], 0, None),
        ("thread_local", ["allocate bytes=1 expect=900"], INVALIDATED, "cuMemAlloc_v2"),
        (
            "global",
            ["record_event stream=9", "wait_event stream=10", "launch stray stream=10"],
            UNJOINED,
            "cuStreamEndCapture",
        ),
    ],
)
def test_what_spoils_a_capture(tmp_path, mode, lines, ending, culprit):
    script = Script().stream(stream=9, type=BLOCKING).begin_capture(mode, stream=9)
    script.lines += lines
    run = libcuda.run(tmp_path, script.thread(0).end_capture(stream=9, graph=1, expect=ending))
    assert [entry.name for entry in run.truth("spoiled")] == ([culprit] if culprit else [])


def test_an_executable_graph_can_be_changed(tmp_path):
    script = Script().launch("child", graph=3).launch("old", graph=1).child_graph(graph=1, source=3)
    script.launch("updated", graph=2).child_graph(graph=2, source=3).launch_graph(graph=1)
    script.update_graph(graph=1, source=2, expect=0).launch_graph(graph=1)
    script.set_node("set", graph=1, node=0, expect=0).update_graph(graph=1, source=3, expect=910)
    script.destroy_graph(graph=1, api="cuGraphDestroy").launch_graph(graph=1).sync(expect=0)
    ran = finished(libcuda.run(tmp_path, script))
    assert ran == ["old", "child", "updated", "child", "set", "child"]


def test_the_player_makes_the_call_that_a_line_names(tmp_path):
    named = {
        "launch gemm": "cuLaunchKernelEx cuLaunchCooperativeKernel",
        "copy HtoD": "cuMemcpy cuMemcpyAsync cuMemcpyHtoD cuMemcpy2D cuMemcpy2DAsync cuMemcpy3D",
        "copy DtoD": "cuMemcpyDtoD cuMemcpy3DAsync",
        "copy PtoP peer=1": "cuMemcpyPeer cuMemcpyPeerAsync",
        "set": "cuMemsetD8 cuMemsetD32 cuMemsetD32Async",
        "sync_device": "cuCtxSynchronize_v2",
        "allocate address=1": "cuMemAllocManaged cuMemAllocAsync",
        "allocate address=2": "cuMemHostAlloc cuMemAllocHost",
        "allocate address=3": "cuMemCreate",
        "free address=1": "cuMemFreeAsync",
        "free address=2": "cuMemFreeHost",
        "free address=3": "cuMemRelease",
        "begin_capture stream=9 graph=1": "cuStreamBeginCaptureToGraph",
        "end_capture stream=9 graph=1": "cuStreamEndCapture",
        "instantiate graph=1": "cuGraphInstantiate cuGraphInstantiateWithParams",
    }
    script = Script()
    for line, names in named.items():
        script.lines += [f"{line} api={name} bytes=64 expect=0" for name in names.split()]
    script.allocate(bytes=2**40, expect=sim.OUT_OF_MEMORY).sync(result=999, expect=999)
    run = libcuda.run(tmp_path, script)
    made = {form for name in calls(run) for form in (name, name.removesuffix("_v2"))}
    assert set(" ".join(named.values()).split()) <= made
    assert finished(run, "memcpy") == ["HtoD"] * 6 + ["DtoD"] * 2 + ["PtoP"] * 2


def test_contexts_have_streams_and_functions_of_their_own(tmp_path):
    script = Script().launch("primary", stream=9).launch("created", context=1, stream=9)
    script.push_context(device=1).launch("pushed").sync(expect=0).pop_context(expect=0)
    script.destroy_context(context=1, expect=0).unload(expect=0).launch("reloaded", stream=9)
    script.record_event(stream=9).sync_event(expect=0).query_event(expect=0)
    script.destroy_event(expect=0).destroy_stream(stream=9, expect=0).release(expect=0)
    kernels = libcuda.run(tmp_path, script).truth("kernel")
    assert [(k.device, k.context) for k in kernels] == [(0, 1), (0, 2), (1, 3), (0, 1)]
    assert kernels[0].stream == kernels[3].stream == 9 != kernels[1].stream
    assert all(kernel.progress & FINISHED for kernel in kernels)


def test_a_rival_can_load_cupti_late_and_give_it_up(tmp_path):
    script = Script().launch("before").rival("subscribe", expect=0).rival("start").launch("seen")
    script.sync().rival("stop").rival("unsubscribe", expect=0).rival("finalize", expect=0)
    run = libcuda.run(tmp_path, script.launch("after").rival("subscribe", expect=0))
    assert [k.name for k in run.truth("kernel") if k.progress & sim.DELIVERED] == ["seen"]


@FORKS_WITH_THREADS
def test_a_child_can_use_cuda_only_if_its_parent_had_not(tmp_path):
    script = Script().load().fork().launch("early").sync(expect=0).end_fork().launch("parent")
    script.fork().launch("late", expect=NOT_INITIALIZED).end_fork().sync(expect=0)
    assert finished(libcuda.run(tmp_path, script)) == ["parent"]
    assert len(list(tmp_path.glob("*.truth"))) == 2


def test_the_benchmark_mode_spins_and_queues_nothing(tmp_path):
    script = Script().bench("empty", count=2000, expect=0)
    with libcuda.start(tmp_path, script.hang(), switches={"bench": 1, "launch_ns": 4000}) as run:
        assert float(run.process.stdout.readline().split()[1]) >= 4000
        assert not run.truth("kernel")
        assert len(list(Path(f"/proc/{run.pid}/task").iterdir())) == 1


def test_full_mode_records_the_server_exactly(tmp_path):
    env = sim.tracing(tmp_path / "rings")
    run = libcuda.run(tmp_path, Script().serve(count=3, numbered=1), env=env)
    assert len(finished(run)) > 100
    audit.exactly_once(run)


def test_a_prefix_runs_the_player(tmp_path):
    script = Script().launch("stuck", duration_ns=NEVER).sync().ready().hang()
    with libcuda.start(tmp_path, script, prefix=[CUFLIGHT, "record", "--"]) as run:
        run.expect("ready")
        assert run.pid != run.process.pid
        assert run.kill() != 0
    assert len(events(recover_json(run.rings), "untimed")) == 1


@pytest.mark.unsanitized
@pytest.mark.parametrize(
    ("case", "switches"),
    [
        ("lookups", {}),
        ("registration", {}),
        ("stray_write", {"bad_write": "faults", "register_result": 801}),
        ("handles", {}),
        ("late_cupti", {}),
        ("whole_graphs", {}),
        ("simgpu_whole_graphs", {}),
    ],
)
def test_from_a_client(case, switches):
    """Each case is a function of support.libcuda_client, and needs a process of its own."""
    env = environment(**libcuda.variables(switches), PYTHONPATH=Path(__file__).parents[1])
    subprocess.run([sys.executable, "-m", "support.libcuda_client", case], env=env, check=True)
