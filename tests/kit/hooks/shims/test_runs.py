"""What the background compile does without torch: its share of the time, its settings and its limit of RAM."""

import subprocess
import sys

import pytest

from compile_kit.hooks.shims.runs import chores, settings


@pytest.fixture(autouse=True)
def no_chores(monkeypatch):
    monkeypatch.setattr(chores, "_chores", {})
    monkeypatch.setattr(chores, "_credit", 0.0)


def test_a_queue_that_never_empties_gives_chores_a_twentieth_of_its_time(monkeypatch):
    clock = []
    monkeypatch.setattr(chores.time, "perf_counter", lambda: sum(clock))
    for number in range(99):
        chores.add(number, lambda: clock.append(3))
    for second in range(600):
        chores.earn(1.0)
        assert sum(clock) <= (second + 1) / 20
    assert 27 <= sum(clock) <= 33


def test_a_chore_that_fails_or_waits_does_not_hold_up_the_others(caplog):
    done = []
    chores.add("waits", lambda: not done)
    chores.add("fails", lambda: 1 / 0)
    chores.add("works", lambda: done.append(True))
    chores.do_all()
    assert done == [True] and "ZeroDivisionError" in caplog.text


@pytest.mark.parametrize(
    ("text", "meaning"),
    [("1", True), ("1 ", True), ("True", True), ("0 ", False), ('"0"', False), ("off", False), ("", None)],
)
def test_a_setting_is_read_as_cmd_users_type_it(monkeypatch, text, meaning):
    monkeypatch.setenv(settings.WAIT_VARIABLE, text)
    assert settings.waits() is meaning


def test_the_compiling_process_gives_up_past_its_limit_of_ram(tmp_path):
    code = """
import sys, time
from unittest import mock
from compile_kit.hooks.shims.graphs import child
sys.modules["psutil"] = psutil = mock.Mock()
psutil.Process().memory_info().rss = child.RAM_LIMIT + 1
child._compile = lambda job: time.sleep(60)
child.main()
"""
    assert subprocess.run([sys.executable, "-c", code, tmp_path / "a.job"], check=False).returncode == 1
    assert (tmp_path / "a.error").read_text() == "compiling took more than 4 GB of RAM"
