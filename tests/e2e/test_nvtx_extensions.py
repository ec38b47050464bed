"""Names that come in payloads, and counters, through NVIDIA's own headers."""

import csv
import json
import signal

import pytest

from support import cuflight, events, info, native, offline, pftrace, program, recover_json
from support.tables import Database
from support.twins import FORKS_WITH_THREADS

KILLED = -signal.SIGKILL
SECOND = 10**9


def record(folder, scenario, status=0):
    return cuflight(
        "record", "-o", folder, "--", program("nvtx_extensions"), scenario, status=status
    )


def annotations(folder):
    found = events(recover_json(folder), "user_annotation", "nvtx_mark")
    return sorted(found, key=lambda event: event["ts"])


def test_a_message_is_found_in_each_form_of_payload(tmp_path):
    record(tmp_path, "messages")
    found = annotations(tmp_path)
    assert [event["name"] for event in found] == [
        *["by pointer", "fixed", "offset", "second", "counted", "nested"],
        *["16 🚀", "32 世", "registered"],
    ]
    assert found[-1]["args"] == {"domain": "server", "color": "0xff336699", "category": 7}


def test_a_schema_that_does_not_fit_its_payload_gives_no_name(tmp_path):
    record(tmp_path, "misfits")
    assert [event["name"] for event in annotations(tmp_path)] == ["no end"] + [""] * 10


def test_each_way_to_begin_or_end_a_range_may_name_it(tmp_path):
    record(tmp_path, "ranges", KILLED)
    found = [(event["name"], event["args"].get("unfinished")) for event in annotations(tmp_path)]
    names = "pushed", "started", "named by its pop", "named by its end", "in the attributes"
    assert found == [*((name, None) for name in names), ("open", True)]


# --- Counters. ---


@pytest.fixture(scope="module")
def counters(tmp_path_factory):
    rings = tmp_path_factory.mktemp("counters") / "rings"
    record(rings, "counters", KILLED)
    return rings


def export(rings, ending, *options):
    path = rings.parent / f"out{ending}"
    cuflight("recover", rings, "-o", path, *options)
    return path


def csv_rows(rings, *options):
    with export(rings, ".counters.csv", *options).open() as file:
        return list(csv.DictReader(file))


def test_counters_in_csv(counters):
    (process,) = info(counters)
    thread = str(process["pid"])
    rows = csv_rows(counters)
    assert [
        tuple(row[key] for key in ("Counter", "Value", "Unit", "Device", "Thread")) for row in rows
    ] == [
        ("queue depth", "-5", "requests", "", ""),
        ("queue depth", str(2**63 - 1), "requests", "", ""),
        ("queue depth", "0", "requests", "", ""),
        ('\'="loss"', "0.1", "", "", thread),
        ('\'="loss"', "1.5", "", "", thread),
        ('\'="loss"', "", "", "", thread),
        ("board/temperature", "-2", "", "3", ""),
        ("board/power", "70.5", "W", "3", ""),
        ("board/fan[0]", "10", "", "3", ""),
        ("board/fan[1]", "20", "", "3", ""),
    ]
    assert {row["Domain"] for row in rows} == {"server"}
    assert (process["counter_samples"], process["records"]["dropped"]) == (10, 2)


def test_choosing_a_device_keeps_the_counters_that_have_none(tmp_path):
    ring = offline.Ring().counter("of the process", start_ns=1, value_type=1)
    for device in 0, 1:
        ring.device("H100", device=device)
        ring.counter(f"of GPU {device}", start_ns=2, value_type=1, scope=1, device=device)
    rows = csv_rows(offline.write(tmp_path / "rings", ring), "--device", "1")
    assert [row["Counter"] for row in rows] == ["of the process", "of GPU 1"]


def test_counters_in_the_timelines(counters):
    thread = info(counters)[0]["pid"]
    of_host = {
        "server: queue depth (requests)": [-5, 2**63, 0],
        f'server: ="loss", thread {thread}': [0.1, 1.5],
    }
    of_gpu = {
        "server: board/temperature": [-2],
        "server: board/power (W)": [70.5],
        "server: board/fan[0]": [10],
        "server: board/fan[1]": [20],
    }
    tracks = pftrace.read(export(counters, ".pftrace")).counters
    assert {name: values for name, values in tracks.items() if "server" in name} == of_host | {
        f"GPU 3 {name}": values for name, values in of_gpu.items()
    }
    found = {thread: {}, 3: {}}
    for event in json.loads(export(counters, ".json").read_text())["traceEvents"]:
        if event["ph"] == "C" and "server" in event["name"]:
            found[event["pid"]].setdefault(event["name"], []).append(event["args"]["value"])
    assert found == {thread: of_host, 3: of_gpu}


def test_counters_in_the_databases(counters):
    sql = """SELECT s.value, c.value, unit, deviceId, globalTid IS NOT NULL
             FROM CUFLIGHT_COUNTERS c JOIN StringIds s ON id = nameId ORDER BY c.rowid"""
    rows = Database(export(counters, ".sqlite")).tuples(sql)
    assert [rows[index] for index in (1, 3, 5, 7)] == [
        ("queue depth", 2**63 - 1, "requests", None, 0),
        ('="loss"', 0.1, None, None, 1),
        ('="loss"', None, None, None, 1),
        ("board/power", 70.5, "W", 3, 0),
    ]
    rows = [
        (row["kind"], row["name"], row["domain"], row["device"], json.loads(row["process"]))
        for row in native.read(export(counters, ".native").read_bytes())[1]
    ]
    assert [rows[0], rows[7]] == [
        (
            "counter",
            "queue depth",
            "server",
            None,
            {"value": -5, "unit": "requests", "scope": "process"},
        ),
        ("counter", "board/power", "server", 3, {"value": 70.5, "unit": "W", "scope": "device"}),
    ]


@FORKS_WITH_THREADS
def test_a_forked_child_samples_its_parents_counter(tmp_path):
    record(tmp_path / "rings", "forked_counter")
    (row,) = csv_rows(tmp_path / "rings")
    assert (row["Counter"], row["Domain"], row["Value"]) == ("inherited", "server", "1")


def test_the_samples_of_a_batch_have_their_own_times(tmp_path):
    now_s = int(record(tmp_path / "rings", "batches").stdout) / SECOND
    rows = csv_rows(tmp_path / "rings")
    ages = [(row["Counter"], round(now_s - float(row["Unix Time (s)"]))) for row in rows]
    assert ages == [(row["Counter"], int(row["Value"])) for row in rows]
    assert sorted(ages) == [
        *(("listed", age) for age in (1, 2, 3)),
        *(("own/value", age) for age in (4, 5)),
        *(("spaced", age) for age in (1, 2, 3)),
    ]
    assert info(tmp_path / "rings")[0]["records"]["dropped"] == 3
