"""What the runtime does without torch: idle tasks, the record of a run, and the compiling process's limit of RAM."""

import json
import subprocess
import sys
import threading

import pytest

from compile_kit.runtime.idle import USUAL_SECONDS, IdleTasks
from compile_kit.runtime.state import WAIT_VARIABLE, Outcome, Run, RunRecord, Runtime, waits


def tasks_that_save(done, **seconds):
    idle = IdleTasks()
    for name, saved in seconds.items():
        idle.add(name, lambda name=name: done.append(name), "tracing")
        idle.credit(name, saved)
    return idle


@pytest.mark.parametrize(("waiting", "expected"), [(0, []), (9, ["main"]), (99, ["main", "side"])])
def test_a_full_queue_does_the_tasks_that_it_repays_and_the_best_first(waiting, expected):
    idle = tasks_that_save(done := [], side=0.1, tiny=0.01, main=1.0)
    idle.jobs_ahead = lambda: waiting
    idle.next_job()
    idle.do_what_repays()
    assert done == expected


def test_a_task_that_recent_jobs_did_not_miss_gains_nothing_from_the_queue():
    idle = tasks_that_save(done := [], outdated=1.0)
    idle.jobs_ahead = lambda: 99
    idle.next_job()
    idle.next_job()
    idle.do_what_repays()
    assert done == []


def test_jobs_sent_one_at_a_time_pay_for_a_task_once_they_have_missed_as_much():
    idle, jobs = tasks_that_save(done := [], main=0.0), 0
    while not done:
        idle.credit("main", 0.3)
        idle.next_job()
        idle.do_what_repays()
        jobs += 1
    assert 0.3 * (jobs - 1) <= USUAL_SECONDS["tracing"] < 0.3 * jobs


def test_a_task_gives_way_while_its_slow_part_goes_on_and_the_second_try_waits_for_the_first():
    idle, may_end, ended = IdleTasks(), threading.Event(), []
    idle.add("compiles", lambda: idle.aside(lambda: ended.append(may_end.wait(60))) and None, "timing")
    idle.do_next(lambda: True)
    assert (idle.pending(), ended) == ({"timing": 1}, [])
    may_end.set()
    idle.do_all()
    assert (idle.pending(), ended) == ({}, [True, True])


def test_a_task_gives_way_only_in_idle_time():
    idle = IdleTasks()
    idle.add("long", idle.give_way, "timing")
    idle.do_next(lambda: True)
    assert idle.pending() == {"timing": 1}
    idle.credit("long", 99)
    idle.do_what_repays()
    assert idle.pending() == {}


@pytest.mark.parametrize(
    ("compiled", "expected"), [(1, ("eager", "cannot")), (60, ("compiled", "cannot")), (97, ("compiled", ""))]
)
def test_a_run_is_called_compiled_by_the_share_of_its_work(compiled, expected):
    run = Run()
    run.work.update({Outcome(): compiled, Outcome("cannot", "it is not one graph"): 100 - compiled})
    assert run.summary()[::2] == expected


def test_a_task_that_fails_or_waits_does_not_hold_up_the_others(caplog):
    done, idle = [], IdleTasks()
    idle.add("waits", lambda: not done, "compiling")
    idle.add("fails", lambda: 1 / 0, "timing")
    idle.add("works", lambda: done.append(True), "timing")
    idle.do_all()
    assert done == [True] and "ZeroDivisionError" in caplog.text


@pytest.mark.parametrize(
    ("text", "meaning"),
    [("1", True), ("1 ", True), ("True", True), ("0 ", False), ('"0"', False), ("off", False), ("", None)],
)
def test_a_setting_is_read_as_cmd_users_type_it(monkeypatch, text, meaning):
    monkeypatch.setenv(WAIT_VARIABLE, text)
    assert waits() is meaning


def test_the_compiling_process_gives_up_past_its_limit_of_ram(tmp_path):
    code = """
import sys, time
from unittest import mock
from compile_kit.runtime.compiler import background as child
sys.modules["psutil"] = psutil = mock.Mock()
psutil.Process().memory_info().rss = child.RAM_LIMIT + 1
child._compile = lambda job: time.sleep(60)
child.main()
"""
    (tmp_path / "a.job").touch()
    (tmp_path / "jobs.json").write_text(json.dumps([str(tmp_path / "a.job")]))
    assert subprocess.run([sys.executable, "-c", code, tmp_path / "jobs.json"], check=False).returncode == 1
    assert (tmp_path / "a.error").read_text() == "compiling took more than 4 GB of RAM"


def test_a_reader_of_the_record_that_fails_stops_neither_the_run_nor_the_other_readers(caplog):
    runtime, heard, record = Runtime(), [], RunRecord("Flux", "eager", "nothing asks for compiling")
    runtime.listeners += [lambda record: 1 / 0, heard.append]
    runtime.publish(record)
    assert heard == [record] == [runtime.last_record] and "ZeroDivisionError" in caplog.text


def test_runs_that_overlap_may_end_in_either_order():
    runtime = Runtime()
    first, second = runtime.sampling(), runtime.sampling()
    first.__enter__()
    later = second.__enter__()
    first.__exit__(None, None, None)
    assert runtime.run is later
    second.__exit__(None, None, None)
    assert not runtime.is_sampling
