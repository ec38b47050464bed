"""The GPUs' health, from the stand-in NVML to the ring, the trigger, `top` and the metrics."""

import signal
import subprocess
import sys

import pytest

from support import cuflight, info, nvml, pftrace, sim, snapshots
from support.metrics import metrics
from support.nvml import CORRECTED, RECOVERY, REMAP_PENDING, REMAPPED, REPLAYS, UNCORRECTED, happen
from support.postmortem import explain, postmortem
from support.twins import FORKS_WITH_THREADS

HEALTH = {"CUFLIGHT_TRACE": "health"}
PATIENT = {"CUFLIGHT_EXIT_TIMEOUT": "80s"}  # so that a busy machine cannot outlast the last look
WATCHED = "NVML watches 0"


def working():
    return sim.Script().launch("gemm").sync().wait()


def events(run):
    return info(run.rings)[0].get("hardware_events", [])


def wait_for_events(run, count):
    return sim.wait_for(lambda: len(found := events(run)) >= count and found, pause_s=0.05)


def test_light_mode_records_an_xid_unasked_and_every_command_shows_it(tmp_path):
    script = sim.Script().launch("stuck", duration_ns=sim.NEVER).sync().hang()
    with nvml.start_light(tmp_path, script) as run:
        run.expect(WATCHED)
        assert metrics(run.rings)["cuflight_process_hardware_fault"][0].value == 0
        happen(tmp_path, "0 xid 79", "0 lost", "1 xid 48")
        assert [event["type"] for event in wait_for_events(run, 2)] == ["xid", "gpu_lost"]
        screen = cuflight("top", "--once", run.rings).stdout
        assert "HARDWARE" in screen and "GPU 0: Xid 79: the GPU has fallen off the bus" in screen
        sim.wait_for(lambda: postmortem(run.rings)["cause"] == "hardware-fault", pause_s=0.2)
        run.kill()
    assert run.stderr.count("cuflight: GPU") == run.stderr.count("refuses") == 0
    lead = explain(run.rings).splitlines()[1]
    assert lead.startswith("Xid 79: the GPU has fallen off the bus.") and nvml.uuid(0) in lead
    found = metrics(run.rings)
    assert found["cuflight_process_hardware_fault"][0].value == 1
    labels = found["cuflight_gpu_hardware_events"][0].labels
    assert (labels["uuid"], labels["code"], labels["severity"]) == (nvml.uuid(0), "79", "fatal")
    assert "Xid 79" in cuflight("info", run.rings).stdout
    assert pftrace.recover(run.rings).counters["GPU 0 health: xid"] == [79]


@pytest.mark.parametrize("flags", [["--trace=cuda,nvtx,stacks"], ["--mode=full"]])
def test_health_is_off_with_a_list_that_leaves_it_out_and_in_full_mode(tmp_path, flags):
    script = sim.Script().launch("gemm").sync()
    with nvml.start_light(tmp_path, script, *flags, quirks="hang:nvmlInit_v2") as run:
        assert run.wait() == 0
    assert "nvml" not in [source["name"] for source in info(run.rings)[0]["sources"]]
    assert metrics(run.rings)["cuflight_process_hardware_fault"] == []


@pytest.mark.parametrize("ending", ["exit", "abort", "term"])
def test_an_event_just_before_the_end_is_kept(tmp_path, ending):
    script = working().signal(int(signal.SIGABRT)) if ending == "abort" else working().exit(1)
    with nvml.start_full(tmp_path, script, **HEALTH | PATIENT) as run:
        run.expect(WATCHED)
        happen(tmp_path, "0 xid 119")
        if ending == "term":
            run.kill(signal.SIGTERM)
        else:
            run.proceed()
            assert run.wait() == (1 if ending == "exit" else -signal.SIGABRT)
    assert [event["code"] for event in events(run)] == [119]
    assert (postmortem(run.rings)["cause"] == "hardware-fault") == (ending != "term")


def test_only_what_rose_is_counted_and_earlier_damage_is_marked(tmp_path):
    before = {CORRECTED: 2**40, UNCORRECTED: 1, REPLAYS: 10, REMAPPED: 2, REMAP_PENDING: 1}
    happen(tmp_path, "0 xid 79", *(f"0 field {key} {value}" for key, value in before.items()))
    with nvml.start_full(tmp_path, working(), **HEALTH) as run:
        run.expect(WATCHED)
        after = {CORRECTED: 2**40 + 5, REPLAYS: 13, REMAPPED: 3, RECOVERY: 1}
        happen(tmp_path, *(f"0 field {key} {value}" for key, value in after.items()))
        found = wait_for_events(run, 6)
    assert {(event["text"], event["preexisting"]) for event in found} == {
        ("1 uncorrectable ECC error", True),
        ("a faulty memory row waits for a reset to be remapped", True),
        ("5 corrected ECC errors", False),
        ("3 PCIe replays", False),
        ("1 remapped memory row", False),
        ("the driver advises a reset of the GPU", False),
    }
    assert run.stderr == ""


def test_a_storm_is_counted_in_a_pause_too_and_a_mig_neighbour_is_marked(tmp_path):
    with nvml.start_full(tmp_path, working(), "mig", **HEALTH) as run:
        run.expect(WATCHED)
        cuflight("pause", run.rings)
        happen(tmp_path, *["0 xid 13 3"] * 200, "0 xid 95 4")
        found = wait_for_events(run, 2)
    assert [(e["code"], e["count"], e["of_other_instance"], e["severity"]) for e in found] == [
        (13, 200, False, "program"),
        (95, 1, True, "notice"),
    ]


@pytest.mark.parametrize("quirks", ["geforce", "shut_down"])
def test_xids_are_seen_without_ecc_and_after_the_program_shuts_nvml_down(tmp_path, quirks):
    settings = {"CUFLIGHT_TRACE": "system", "CUFLIGHT_SYSTEM_INTERVAL": "10ms"}
    with nvml.start_full(tmp_path, working(), quirks, **settings) as run:
        run.expect(WATCHED)
        sim.wait_for(lambda: info(run.rings)[0]["system_samples"] > 4, pause_s=0.05)
        happen(tmp_path, "0 xid 31")
        assert [event["code"] for event in wait_for_events(run, 1)] == [31]
    assert run.stderr == ""


def test_the_trigger_fires_on_the_hardwares_faults_or_on_what_it_names(tmp_path):
    triggers = "hardware,hardware:Xid 31*,hardware:*PCIe*,hardware>1s"
    with nvml.start_full(tmp_path, working(), CUFLIGHT_SNAPSHOT_ON=triggers) as run:
        run.expect(WATCHED)
        happen(tmp_path, "0 xid 31", "0 xid 63")
        snapshots.wait_for_saved(run.rings)
        happen(tmp_path, "0 xid 79", "0 xid 79")
        last = snapshots.wait_for_saved(run.rings, 2)[-1]
    (process,) = info(next(run.rings.glob("*.ring")))
    counts = [(t["fired"], t["matched"]) for t in process["triggers"]]
    assert counts == [(1, True), (1, True), (0, True), (0, False)]
    assert 'by the trigger hardware: "Xid 79: the GPU has fallen off the bus"' in explain(last)
    assert 79 in [event["code"] for event in info(last)[0]["hardware_events"]]


@FORKS_WITH_THREADS
def test_a_fork_never_copies_nvml_in_the_middle_of_a_call(tmp_path):
    script = working()
    for _ in range(12):
        script.sleep(duration_ns=25_000_000).fork().end_fork()
    with nvml.start_full(tmp_path, script, "slow_wait", **HEALTH | PATIENT) as run:
        run.expect(WATCHED)
        run.proceed()
        assert run.wait() == 0
    assert "refuses" not in run.stderr


CALLS = "Init_v2 DeviceGetHandleByUUID EventSetCreate DeviceRegisterEvents EventSetWait_v2"
CALLS += " DeviceGetFieldValues GpmSampleGet GpmMetricsGet"


@pytest.mark.parametrize("call", CALLS.split())
def test_a_call_that_hangs_harms_nothing(tmp_path, call):
    script = working().launch("after").sync().exit(7)
    quirks = f"gpm,hang:nvml{call}"
    with nvml.start_full(tmp_path, script, quirks, CUFLIGHT_TRACE="system") as run:
        while (line := run.process.stdout.readline()) != "NVML hangs\n":
            assert line
        run.proceed()
        assert run.wait() == 7
    assert info(run.rings)[0]["kinds"]["kernel"] == 2


STUCK = "a call to NVML was stuck"


def test_a_stuck_call_is_reported_at_the_exit(tmp_path):
    script = working().sleep(duration_ns=1_100_000_000)
    with nvml.start_light(tmp_path, script, quirks="hang:nvmlInit_v2") as run:
        run.expect("NVML hangs")
        run.proceed()
        assert run.wait() == 0
    assert STUCK in run.stderr and STUCK in explain(run.rings)


@pytest.mark.full
def test_a_stuck_call_is_reported_before_a_kill(tmp_path):
    with nvml.start_full(tmp_path, working(), "hang:nvmlEventSetWait_v2", **HEALTH) as run:
        run.expect("NVML hangs")
        sim.wait_for(lambda: info(run.rings)[0]["warnings"], pause_s=0.5)
        run.kill()
    assert STUCK in explain(run.rings)


def test_record_names_a_failed_gpu_after_a_clean_exit(tmp_path):
    with nvml.start_light(tmp_path, working()) as run:
        run.expect(WATCHED)
        happen(tmp_path, "0 xid 63", "0 xid 94")
        wait_for_events(run, 2)
        run.proceed()
        assert run.wait() == 0
    assert "needs attention: Xid 94" in run.stderr and "next: cuflight explain" in run.stderr


@pytest.mark.parametrize("quirks", ["no_events", "fail:nvmlDeviceRegisterEvents"])
def test_light_mode_tells_only_the_ring_that_it_cannot_see_xids(tmp_path, quirks):
    with nvml.start_light(tmp_path, sim.Script().launch("a").ready().wait(), quirks=quirks) as run:
        run.expect()
        (warning,) = sim.wait_for(lambda: info(run.rings)[0]["warnings"], pause_s=0.05)
        run.proceed()
        assert run.wait() == 0
    assert (
        warning.startswith("GPU 0: NVML gives no Xid errors") and "cuflight: GPU" not in run.stderr
    )


WRONG_ORDERS = f"""
from ctypes import *
nvml, gpu, events = CDLL("{nvml.FOLDER}/libnvidia-ml.so.1"), c_void_p(), c_void_p()
print(nvml.nvmlEventSetCreate(byref(events)))
assert nvml.nvmlInit_v2() == nvml.nvmlDeviceGetHandleByUUID(b"{nvml.uuid(0)}", byref(gpu)) == 0
print(nvml.nvmlDeviceRegisterEvents(gpu, c_ulonglong(8), None))
class Request(Structure):
    _fields_ = [("version", c_uint), ("count", c_uint), ("a", c_void_p), ("b", c_void_p)]
first, second = c_void_p(), c_void_p()
assert nvml.nvmlGpmSampleAlloc(byref(first)) == nvml.nvmlGpmSampleAlloc(byref(second)) == 0
print(nvml.nvmlGpmMetricsGet(byref(Request(1, 0, first, second))))
assert nvml.nvmlGpmSampleGet(gpu, second) == nvml.nvmlGpmSampleGet(gpu, first) == 0
print(nvml.nvmlGpmMetricsGet(byref(Request(1, 0, first, second))))
assert nvml.nvmlEventSetCreate(byref(events)) == nvml.nvmlShutdown() == nvml.nvmlInit_v2() == 0
print(nvml.nvmlEventSetWait_v2(events, create_string_buffer(64), 0))
"""


@pytest.mark.unsanitized
def test_the_stand_in_refuses_a_wrong_order_of_calls():
    words = [sys.executable, "-c", WRONG_ORDERS]
    result = subprocess.run(words, env={"SIM_NVML": "gpm"}, capture_output=True, text=True)
    assert result.stdout.split() == ["1", "2", "2", "2", "2"], result.stderr
    assert "over 100 ms later" in result.stderr
