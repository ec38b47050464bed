"""Light mode logs every operation as the driver got it, however the program found the driver."""

import re
from itertools import product

import pytest

from support import CUFLIGHT, DEPS, ROOT, cuflight, info, libcuda, light, sim
from support.libcuda import NEVER, Script
from support.light import COPY, GRAPH, HOST_FUNCTION, KERNEL, SET, WAIT, Log
from support.twins import FORKS_WITH_THREADS


def shape(entry):
    axes = (f"{part}_{axis}" for part in ("grid", "block") for axis in "xyz")
    return entry.name, entry.stream, *(getattr(entry, axis) for axis in axes)


@pytest.mark.parametrize(("lookup", "streams"), product(libcuda.LOOKUPS, libcuda.STREAMS))
def test_every_launch_is_logged_with_its_name_shape_and_stream(tmp_path, lookup, streams):
    script = Script().launch("plain", grid=(8, 2, 3), block=(64, 2, 1), dynamic_shared=512)
    script.launch("kernel_handle", library=1, stream=9).launch("its_function", library=2)
    script.launch("clustered", grid=(4, 1, 1), cluster=(2, 1, 1), stream=9)
    script.launch("cooperative", api="cuLaunchCooperativeKernel").thread(1).launch("other_thread")
    run = light.run(tmp_path, script.sync_device(), lookup=lookup, streams=streams)
    log = Log(run.rings)
    assert list(map(shape, log.queued())) == list(map(shape, run.truth("kernel")))
    plain, _, _, clustered, _, other = log.queued()
    assert (plain.dynamic_shared_bytes, clustered.cluster_x) == (512, 2)
    assert plain.thread == run.pid != other.thread
    assert log.unfinished() == []
    assert info(run.rings)[0]["warnings"] == []


def test_cupti_is_never_loaded_and_is_free_for_another_profiler(tmp_path):
    script = Script().launch("before").sync().ready().wait()
    script.rival("subscribe", expect=0).launch("beside").sync()
    with light.start(tmp_path, script) as run:
        run.expect("ready")
        with open(f"/proc/{run.pid}/maps") as maps:
            assert "libcupti" not in maps.read()
        run.proceed()
        assert run.wait() == 0
    assert Log(run.rings).kernel_names() == ["before", "beside"]


@pytest.mark.parametrize("streams", libcuda.STREAMS)
def test_copies_and_sets_have_their_sizes(tmp_path, streams):
    script = Script().copy("HtoD", bytes=4096).copy("DtoH", bytes=100, stream=9)
    for api in "cuMemcpyDtoD", "cuMemcpyAsync", "cuMemcpy2DAsync", "cuMemcpy3D":
        script.copy("DtoD", bytes=640, api=api)
    script.copy("PtoP", bytes=64, peer=1).set(bytes=256).set(bytes=512, api="cuMemsetD32")
    run = light.run(tmp_path, script.host_function().sync_device(), streams=streams)
    log = Log(run.rings)
    made = [(op.bytes, op.stream) for op in run.truth("memcpy", "memset")]
    assert [(op.bytes, op.stream) for op in log.queued(COPY, SET)] == made
    assert [op.copy_kind for op in log.queued(COPY)] == [1, 2, 8, 0, 0, 0, 10]
    assert [op.type for op in log.queued()][-3:] == [SET, SET, HOST_FUNCTION]


@pytest.mark.parametrize("release", ["cuda", pytest.param("cupti/13.5", marks=pytest.mark.full)])
def test_the_table_agrees_with_nvidias_header(release):
    """The wrappers take arguments by position, so the compiler cannot check them."""
    header = (DEPS / release / "nvidia/cu13/include/cuda.h").read_text()
    declared = {}
    for name, parameters in re.findall(r"CUresult\s+CUDAAPI\s+(cu\w+)\s*\(([^)]*)\);", header):
        declared[name] = [" ".join(p.split()) for p in parameters.split(",")]
    # The header declares the newest version under the plain name, and the older ones at its end.
    for name, symbol in re.findall(r"#define (cu\w+)\s+(?:__CUDA_API_PT..\()?(cu\w+)", header):
        first = re.search(rf"CUDAAPI\s+{name}\s*\(([^)]*)\);", header)
        if first and symbol != name:
            declared[symbol] = [" ".join(p.split()) for p in first[1].split(",")]
    table = (ROOT / "src/cuda/wrapped_calls.h").read_text()
    rows = re.findall(r"^    [A-Z]{4}\(X, (\w+), (\w+), (\w+), (\d+),", table, re.M)
    assert len(rows) > 90
    for name, action, stream, size in rows:
        if name.startswith("Profiler"):  # in another header, and without arguments
            continue
        if release == "cuda" and f"cu{name}" not in declared:  # only the newer header has it
            continue
        parameters = declared[f"cu{name}"]
        assert len(parameters) <= 11
        assert not any(re.match(r"(float|double) \w", p) for p in parameters)
        streams = [str(i) for i, p in enumerate(parameters) if re.match(r"CUstream \w", p)]
        assert (streams or ["NO_STREAM"]) == [stream], name
        if action in ("copy", "set", "set_2d", "allocate", "copy_batch"):
            sizes = r"(size_t|unsigned int) \*?(ByteCount|N|Width|bytesize|sizes?|count)$"
            assert re.match(sizes, parameters[int(size)]), name


@pytest.mark.parametrize("driver", [None, *libcuda.OLD_DRIVERS])
def test_a_handle_that_is_reused_gets_its_new_name(tmp_path, driver):
    kinds = (0,) if driver == 470 else (0, 1, 2)
    script = Script()
    for generation in "old", "new":
        for library in kinds:
            script.launch(f"{generation}{library}", library=library)
        script.sync().unload()
    script.launch("before_reset").sync().reset().launch("after_reset").sync()
    run = light.run(tmp_path, script, driver=driver)
    assert Log(run.rings).kernel_names() == [kernel.name for kernel in run.truth("kernel")]


def test_names_survive_a_full_catalog(tmp_path):
    script = Script()
    with script.loop(150):
        script.launch("k" * 6000, numbered=1)
    run = light.run(tmp_path, script.launch("x" * 9000).sync())
    *whole, cut = Log(run.rings).queued()
    assert [op.name for op in whole] == [kernel.name for kernel in run.truth("kernel")][:-1]
    assert (cut.name, cut.flags) == ("x" * 8192, light.TRUNCATED)


def test_contexts_devices_and_streams_are_described(tmp_path):
    script = Script().stream(stream=9, value=0).launch("first", stream=9).launch("second", device=1)
    script.launch("third", context=1).name_stream("side", stream=9)
    run = light.run(tmp_path, script)
    log = Log(run.rings)
    places = [(op.device, op.context, op.stream) for op in log.queued()]
    assert places == [(k.device, k.context, k.stream) for k in run.truth("kernel")]
    assert {(c.device, c.context) for c in log.of("context")} == {place[:2] for place in places}
    assert len({(device.uuid_low, device.uuid_high) for device in log.of("device")}) == 2
    assert [label.key for label in log.of("label") if label.name == "side"] == [9]


def test_a_launch_that_fails_is_told_from_one_that_was_queued(tmp_path):
    script = Script().launch("good").launch("bad", block=(2048, 1, 1), expect=1)
    log = Log(light.run(tmp_path, script.allocate(bytes=1 << 50, expect=2).sync()).rings)
    assert log.failures() == [("cuLaunchKernel", 1), ("cuMemAlloc_v2", 2)]
    failed = next(call for call in log.of("driver") if call.result == 1)
    assert [op.name for op in log.queued() if op.correlation == failed.correlation] == ["bad"]


def test_a_fault_that_only_a_query_sees_is_recorded_once(tmp_path):
    script = Script().launch("bad", fault=700, reported_after=100).record_event(event=1)
    script.ready().wait()
    with script.loop(50):
        script.query_event(event=1, expect=700)
    with light.start(tmp_path, script) as run:
        run.expect("ready")
        sim.wait_for(lambda: run.truth("kernel")[0].progress & libcuda.FAULTED)
        run.proceed()
        assert run.wait() == 0
    assert Log(run.rings).failures() == [("cuEventQuery", 700)]


def test_captured_work_is_listed_once_and_logged_only_as_its_graph(tmp_path):
    script = Script().begin_capture(stream=9)
    script.launch("gemm", stream=9).record_event(event=1, stream=9).wait_event(event=1, stream=10)
    script.launch("joined", stream=10).record_event(event=2, stream=10)
    script.wait_event(event=2, stream=9).launch("gemm", stream=9).launch("beside", stream=11)
    script.end_capture(stream=9, graph=1)
    with script.loop(3):
        script.launch_graph(graph=1, stream=9)
    log = Log(light.run(tmp_path, script.sync_device()).rings)
    assert [op.type for op in log.queued()] == [KERNEL, GRAPH, GRAPH, GRAPH]
    assert log.graph_kernels(log.queued(GRAPH)[0]) == {"gemm": 2, "joined": 1}
    assert len(log.of("graph_kernel")) == 2


def test_a_graph_that_changes_is_listed_as_it_ran(tmp_path):
    script = Script()
    for graph, names in {1: "ab", 2: "ac", 3: "ab", 4: "z"}.items():
        for name in names:
            script.launch(name, graph=graph)
    script.launch_graph(graph=1).launch_graph(graph=3)
    script.update_graph(graph=1, source=2).launch_graph(graph=1)
    script.set_node("d", graph=1, node=0).launch_graph(graph=1)
    script.sync().destroy_graph(graph=1).child_graph(graph=4, source=2).launch_graph(graph=4)
    log = Log(light.run(tmp_path, script.sync()).rings)
    launches = log.queued(GRAPH)
    assert ["".join(log.graph_kernels(op)) for op in launches] == ["ab", "ab", "ac", "dc", "zac"]
    assert [op.graph for op in launches] == [1, 2, 1, 1, 3]
    assert launches[0].graph_contents == launches[1].graph_contents


def test_a_wait_between_streams_says_what_it_waits_for(tmp_path):
    script = Script().launch("first").launch("second").record_event(event=1).launch("third")
    log = Log(light.run(tmp_path, script.wait_event(event=1, stream=9).sync_device()).rings)
    (wait,), second = log.queued(WAIT), log.queued(KERNEL)[1]
    waited = wait.waited_stream, wait.waited_queue, wait.waited_sequence
    assert (wait.stream, *waited) == (9, second.stream, second.queue, second.sequence)


def test_nvtx_and_nccl_payloads_are_recorded_as_in_full_mode(tmp_path):
    script = Script().nccl_create(communicator=5, rank=1, ranks=2)
    with script.range("step"):
        script.nccl("ncclAllReduce", communicator=5, bytes=64).sync()
    log = Log(light.run(tmp_path, script).rings)
    (call,), (kernel,) = [r for r in log.of("range") if r.sequence], log.queued()
    assert (call.name, call.communicator, call.bytes) == ("ncclAllReduce", 5, 64)
    assert call.start_ns <= kernel.start_ns <= call.end_ns


def test_memory_is_recorded_on_request(tmp_path):
    script = Script().allocate(bytes=4096, address=1).allocate(bytes=64, address=2, device=1)
    log = Log(light.run(tmp_path, script.free(address=1), "--trace", "memory").rings)
    found = [(record.operation, record.bytes, record.device) for record in log.of("memory")]
    assert found == [(1, 4096, 0), (1, 64, 1), (2, 4096, 0)]


def test_minimal_leaves_out_the_calls_that_succeed(tmp_path):
    script = Script().launch("gemm").sync().allocate(bytes=1 << 50, expect=2)
    log = Log(light.run(tmp_path, script, "--trace", "minimal").rings)
    assert [call.name for call in log.of("driver")] == ["cuMemAlloc_v2"]
    assert log.kernel_names() == ["gemm"]


def test_a_capture_range_and_a_pause_leave_launches_out(tmp_path):
    script = Script().launch("before").profiler_start().launch("inside").ready().wait()
    script.launch("paused").ready().wait().launch("resumed").profiler_stop().launch("after")
    with light.start(tmp_path, script, "--capture-range", "cudaProfilerApi") as run:
        for command in "pause", "resume":
            run.expect("ready")
            cuflight(command, run.rings)
            run.proceed()
        assert run.wait() == 0
    log = Log(run.rings)
    assert (log.kernel_names(), log.open_calls()) == (["inside", "resumed"], [])


@FORKS_WITH_THREADS
def test_a_child_that_is_forked_after_cuda_started_logs_nothing(tmp_path):
    script = Script().launch("parent").fork().mark("child").launch("refused", expect=3).end_fork()
    run = light.run(tmp_path, script.launch("parent").sync())
    assert Log(run.rings).kernel_names() == ["parent", "parent"]
    assert len(info(run.rings)) == 2


@pytest.mark.parametrize(
    ("trigger", "script"),
    [
        ("stall>100ms", Script().launch("stuck", duration_ns=NEVER).launch("next")),
        ("stall>100ms", Script().launch("stuck", duration_ns=NEVER).sync_device()),
        ("sync>50ms", Script().launch("stuck", duration_ns=NEVER).sync()),
        ("error", Script().launch("bad", fault=700).sync(expect=700)),
    ],
)
def test_the_triggers_that_need_no_gpu_times_fire(tmp_path, trigger, script):
    with light.start(tmp_path, f"{script}hang\n", "--snapshot-on", trigger) as run:
        (snapshot, *_) = sim.wait_for(lambda: sorted(run.rings.glob("snapshots/*.ring")))
        run.kill()
    assert info(snapshot)[0]["snapshot"]["reason"] == trigger
    assert Log(snapshot).kernel_names()[0] in ("stuck", "bad")


def test_a_trigger_that_needs_gpu_times_is_warned_of(tmp_path):
    run = light.run(tmp_path, Script().launch("gemm"), "--snapshot-on", "kernel>1s,stall>1s")
    (warning,) = info(run.rings)[0]["warnings"]
    assert "'kernel>1s' needs GPU times" in warning and warning in run.stderr


def test_a_trigger_on_a_call_of_the_runtime_is_warned_of(tmp_path):
    run = light.run(tmp_path, Script().launch("gemm"), "--snapshot-on", "call:cudaMalloc>1s")
    assert "sees only the driver's" in run.stderr


@pytest.mark.parametrize(
    ("flag", "value", "problem"),
    [("--mode", "lite", "not a mode"), ("--marker-budget", "101%", "not a percentage")],
)
def test_a_bad_setting_is_refused(flag, value, problem):
    assert problem in cuflight("record", flag, value, "--", CUFLIGHT, status=2).stderr
