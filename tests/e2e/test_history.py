"""The history: summaries that outlive the ring's records."""

import re
import shutil
import signal
import time
from itertools import pairwise

import pytest

from support import cuflight, history, info, offline, sim, stats
from support.history import HOUR, MILLISECOND, MINUTE, SECOND, STALL, STALL_AT, US, rows, total
from support.rings import KERNEL, UNTIMED, Reading
from support.snapshots import saved, take
from support.twins import NO_DEADLINE

SMALL = {"CUFLIGHT_SIZE": "4M"}


def play(folder, *operations, env=None, **options):
    """The last flush may have weeks to summarise."""
    env = NO_DEADLINE | (env or {})
    return sim.run(folder, history.work(*operations), env=env, **options).rings


def by_name(rings, part, *options):
    return {row["name"]: row for row in rows(rings, part, *options)}


def clock_time(time_ns):
    return time.strftime("%Y-%m-%dT%H:%M:%SZ", time.gmtime(time_ns // SECOND))


def steady(seconds, **keys):
    """A kernel in the first quarter of each second."""
    return [("k", i * SECOND, i * SECOND + SECOND // 4, keys) for i in range(seconds)]


@pytest.fixture(scope="module")
def day(tmp_path_factory):
    rings, start_ns = history.play_day(tmp_path_factory.mktemp("day"))
    assert history.origin_ns(rings) == start_ns
    return rings


def test_a_day_shows_its_one_stall_and_the_time_of_it(day):
    assert info(day)[0]["history"]["held_ns"] > 24 * HOUR
    stall, runner_up = rows(day, "gaps")[:2]
    assert stall["start_ns"] == history.origin_ns(day) + STALL_AT
    assert stall["duration_ns"] == STALL
    assert runner_up["duration_ns"] == 300 * MILLISECOND


def test_a_trigger_has_kept_the_detail_of_that_stall(tmp_path):
    rings, start_ns = history.play_day(tmp_path, CUFLIGHT_SNAPSHOT_ON="gap>10s")
    (gap,) = (gap for gap in rows(rings, "gaps") if gap["duration_ns"] > SECOND)
    assert gap["start_ns"] == start_ns + STALL_AT < info(rings)[0]["first_ns"]
    (snapshot,) = saved(rings)
    timed = [e for e in Reading(snapshot).of(KERNEL) if not e.flags & UNTIMED]
    before, after = max(pairwise(timed), key=lambda pair: pair[1].start_ns - pair[0].end_ns)
    assert (before.end_ns, after.start_ns - before.end_ns) == (gap["start_ns"], STALL)
    assert (before.name, after.name) == ("mlp", "attention")


def test_a_snapshot_carries_the_history(day):
    assert rows(take(day), "gaps") == rows(day, "gaps")


def test_a_day_adds_up_exactly(day):
    seconds = 25 * 3600 - 40
    kernels = by_name(day, "kernels")
    assert {name: (row["count"], row["total_ns"]) for name, row in kernels.items()} == {
        "attention": (seconds, seconds * 500 * MILLISECOND),
        "mlp": (seconds, seconds * 200 * MILLISECOND),
    }
    assert total(day, "busy_ns") == seconds * 700 * MILLISECOND
    assert total(day, "kernels") == 2 * seconds


def test_the_recent_past_is_finer_and_steps_leave_no_holes(day):
    steps = rows(day, "busy")
    for step, following in pairwise(steps):
        assert step["start_ns"] + step["duration_ns"] == following["start_ns"]
    assert steps[1]["duration_ns"] == 15 * MINUTE
    assert steps[1]["busy_percent"] == 70
    assert steps[1]["kernels_per_second"] == 2
    assert rows(day, "busy", "--from", "-1h")[1]["duration_ns"] == MINUTE


def test_the_table_covers_the_whole_day_and_says_what_it_is(day):
    text = cuflight("stats", day, "--report", "history").stdout
    busy = text.split("\n\n")[1].splitlines()
    assert busy[0].startswith("History, from summaries")
    assert 20 < len(busy) < 30
    assert sum("40.3 s" in line for line in busy) in (1, 2)


def test_a_window_before_the_oldest_record_has_a_history(day):
    assert info(day)[0]["first_ns"] > history.origin_ns(day) + 4 * HOUR
    window = ("--around", clock_time(history.origin_ns(day) + STALL_AT), "--width", "5m")
    assert "--report history" in cuflight("stats", day, *window, status=1).stderr
    assert rows(day, "gaps", *window)[0]["duration_ns"] == STALL
    assert 15 * MINUTE <= total(day, "duration_ns", *window) <= 30 * MINUTE
    assert rows(day, "gaps", "--last", "20h")[0]["duration_ns"] == 300 * MILLISECOND


def test_the_summary_and_info_point_to_the_history(day):
    assert "cuflight stats --report history" in cuflight("stats", day).stdout
    assert "held as summaries" in cuflight("info", day).stdout
    assert re.search(r'as="summaries".* 89999\.7', cuflight("info", "--prometheus", day).stdout)


def test_a_window_outside_the_history_says_what_it_covers(day):
    result = cuflight("stats", day, "--report", "history", "--to", "-30h", status=1)
    assert "the history covers" in result.stderr


@pytest.mark.parametrize(("size", "hours"), [("4M", 26), ("16M", 110), ("256M", 446)])
def test_the_oldest_summaries_give_way(tmp_path, size, hours):
    month = [("k", at, at + MINUTE) for at in range(0, 720 * HOUR, 10 * MINUTE)]
    rings = play(tmp_path, *month, env={"CUFLIGHT_SIZE": size})
    assert hours - 0.5 < info(rings)[0]["history"]["held_ns"] / HOUR < hours + 2


def test_late_and_overlapping_operations_count_once(tmp_path):
    rings = play(
        tmp_path,
        ("a", 0, 2 * SECOND),
        ("a", 20 * SECOND, 21 * SECOND),
        ("late", 1 * SECOND, 12 * SECOND, {"stream": 8}),
        ("late", 19 * SECOND, 22 * SECOND, {"stream": 8}),
    )
    assert total(rings, "busy_ns") == 15 * SECOND
    assert [gap["duration_ns"] for gap in rows(rings, "gaps")] == [7 * SECOND]
    assert by_name(rings, "kernels")["late"]["total_ns"] == 14 * SECOND


def test_a_late_record_joins_a_summary_that_is_already_stored(tmp_path):
    rings = play(tmp_path, *steady(3000), ("late", 100 * SECOND, 101 * SECOND, {"device": 1}))
    kernels = by_name(rings, "kernels")
    assert (kernels["k"]["count"], kernels["late"]["count"]) == (3000, 1)
    assert total(rings, "busy_ns", "--device", "0") == 750 * SECOND
    assert total(rings, "busy_ns", "--device", "1") == SECOND


def test_an_operation_of_hours_is_spread_over_them(tmp_path):
    rings = play(tmp_path, ("long", 0, 10 * HOUR), env=SMALL)
    assert {step["busy_percent"] for step in rows(rings, "busy")} == {100}
    assert total(rings, "busy_ns") == 10 * HOUR


def test_the_slowest_keep_their_names_and_exact_times(tmp_path):
    script = history.work(*steady(100), ("_Z4slowPf", 50 * SECOND + 7, 53 * SECOND + 9))
    script.recorded(kind="memcpy", type=1, start_ns=SECOND, end_ns=3 * SECOND)
    script.recorded("cudaStreamSynchronize", kind="runtime", start_ns=SECOND, end_ns=5 * SECOND)
    rings = sim.run(tmp_path, script).rings
    origin = history.origin_ns(rings)
    found = [(r["name"], r["start_ns"] - origin, r["duration_ns"]) for r in rows(rings, "slowest")]
    assert found[:3] == [
        ("slow(float*)", 50 * SECOND + 7, 3 * SECOND + 2),
        ("cudaStreamSynchronize", SECOND, 4 * SECOND),
        ("[CUDA memcpy HtoD]", SECOND, 2 * SECOND),
    ]


def test_a_kernel_that_takes_over_late_is_still_named(tmp_path):
    early = [(f"early_{i}", i * SECOND, (i + 1) * SECOND) for i in range(40)]
    later = [("later", at, at + SECOND // 2) for at in range(40 * SECOND, 140 * SECOND, SECOND)]
    rings = play(tmp_path, *early, *later, ("end", 3 * HOUR, 3 * HOUR + 1), env=SMALL)
    kernels = rows(rings, "kernels")
    assert sum(row["total_ns"] for row in kernels) == 90 * SECOND + 1
    assert kernels[0]["name"] == "later"


def test_ranges_agree_with_the_records_and_fold_their_counters(tmp_path):
    script = sim.Script()
    with script.loop(500), script.range("request ", numbered=1), script.range("decode"):
        pass
    with script.range("request 500"):
        script.sleep(duration_ns=300 * MILLISECOND)
    rings = sim.run(tmp_path, script).rings
    exact, summed = stats.by_name(rings, "nvtx"), by_name(rings, "ranges")
    assert summed.keys() == {"request #", "decode"}
    for name, row in summed.items():
        assert (row["count"], row["total_ns"]) == (exact[name]["count"], exact[name]["total_ns"])
    assert rows(rings, "slowest")[0]["duration_ns"] == exact["request #"]["max_ns"]
    assert rows(rings, "slowest")[0]["name"].startswith("request ")


def test_a_flood_of_names_hides_no_large_total(tmp_path):
    script = sim.Script()
    with script.loop(50_000), script.range("blocks.", numbered=1):
        pass
    with script.range("é" * 100):
        script.sleep(duration_ns=300 * MILLISECOND)
    ranges = by_name(sim.run(tmp_path, script, env=SMALL).rings, "ranges")
    assert sum(row["count"] for row in ranges.values()) == 50_001
    assert ranges["é" * 29 + "..."]["total_ns"] > 300 * MILLISECOND - US
    assert ranges["[other names]"]["count"] > 49_000


def test_it_survives_sigkill_and_an_idle_process_leaves_it_alone(tmp_path):
    script = history.work(*steady(20), ("k", 25 * SECOND, 26 * SECOND)).ready().hang()
    with sim.start(tmp_path, script) as run:
        run.expect()
        sim.wait_for(lambda: total(run.rings, "kernels") == 21)
        (ring,) = run.rings.glob("*.ring")
        spare = history.units(ring)[0][0]
        with ring.open("r+b", buffering=0) as file:
            file.seek(spare)
            file.write(b"untouched")
            time.sleep(1.5)
            assert run.kill() == -signal.SIGKILL
            file.seek(spare)
            assert file.read(9) == b"untouched"
    assert total(run.rings, "busy_ns") == 6 * SECOND
    assert rows(run.rings, "gaps")[0]["duration_ns"] == 5 * SECOND + 750 * MILLISECOND


def damaged_copy(rings, folder, offsets):
    (ring,) = rings.glob("*.ring")
    copy = shutil.copy(ring, folder / "damaged.ring")
    with copy.open("r+b") as file:
        for offset in offsets:
            file.seek(offset + 40)
            file.write(b"\xff" * 8)
    return copy


@pytest.mark.parametrize("width_s", [1, 60, 900])
def test_another_tier_stands_in_for_a_damaged_summary(tmp_path, width_s):
    rings = play(tmp_path, *steady(150))
    (ring,) = rings.glob("*.ring")
    offset = next(at for at, _, width in history.units(ring) if width == width_s)
    copy = damaged_copy(rings, tmp_path, [offset])
    assert info(copy)[0]["history"]["damaged"] == 1
    assert "1 damaged summary" in stats.notes(copy, "history-busy")
    assert total(copy, "kernels") == 150


def test_a_summary_torn_by_death_is_read_from_its_spare(tmp_path):
    script = history.work(("k", 0, SECOND // 1000))
    env = {"CUFLIGHT_TEST_POINT": "history-home:1"}
    rings = sim.run(tmp_path, script, status=-signal.SIGKILL, env=env).rings
    (ring,) = rings.glob("*.ring")
    _, (home, _, _) = history.units(ring)
    copy = damaged_copy(rings, tmp_path, [home])
    assert info(copy)[0]["history"] == info(rings)[0]["history"]
    assert info(copy)[0]["history"]["held_ns"] > 0


@pytest.mark.parametrize("end_ns", [SECOND, 2 * SECOND, 2 * SECOND + 1, 2500 * MILLISECOND])
def test_a_history_begins_with_the_start_of_its_first_operation(tmp_path, end_ns):
    start_ns = 300 * MILLISECOND
    ring = offline.Ring().kernel("long", start_ns=start_ns, end_ns=end_ns, stream=7)
    rings = offline.write(tmp_path, ring.end(exit=0))
    assert info(rings)[0]["history"]["first_ns"] == offline.ORIGIN_NS + start_ns
    assert history.total(rings, "busy_ns") == end_ns - start_ns
    assert all(row["busy_ns"] <= row["duration_ns"] for row in history.rows(rings, "busy"))
