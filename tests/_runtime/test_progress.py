import contextlib
import io
import logging
import subprocess
import sys
import threading

import pytest
from tqdm import tqdm

from pyramatch._runtime.progress import log_notice, suspend_progress_bars
from tests.forks import hold_in_thread

LOGGER = logging.getLogger("pyramatch.progress")


class MockTerminal(io.StringIO):
    def isatty(self):
        return True

    def get_visible_lines(self):
        """Return what follows the last carriage return of each line."""
        return [line.rpartition("\r")[2] for line in self.getvalue().split("\n")]


@pytest.fixture
def terminal(monkeypatch):
    """A terminal that is also the only destination of the notices."""
    terminal = MockTerminal()
    monkeypatch.setattr(LOGGER, "handlers", [logging.StreamHandler(terminal)])
    monkeypatch.setattr(LOGGER, "propagate", False)
    return terminal


def test_notice_is_logged_as_warning(caplog):
    log_notice("100% busy")
    assert caplog.record_tuples == [("pyramatch.progress", logging.WARNING, "100% busy")]


@pytest.mark.parametrize(
    ("setup", "expected"),
    [
        ("pass", "notice\n"),
        ("logging.getLogger('pyramatch').setLevel(logging.ERROR)", ""),
        ("sys.stderr = None", ""),
    ],
    ids=["unconfigured", "silenced", "no stderr"],
)
def test_notice_reaches_standard_error_unless_disabled(setup, expected):
    script = f"""if True:
        import logging, sys
        from pyramatch._runtime.progress import log_notice
        {setup}
        log_notice("notice")"""
    result = subprocess.run(
        [sys.executable, "-c", script], capture_output=True, text=True, check=True
    )
    assert result.stderr == expected


def test_bar_is_cleared_for_a_notice_and_redrawn(terminal):
    with contextlib.redirect_stderr(terminal), tqdm(total=2, bar_format="bar", disable=False):
        log_notice("message")
        assert terminal.get_visible_lines() == ["message", "bar"]


def test_bar_is_untouched_by_output_to_a_file(terminal):
    with contextlib.redirect_stderr(terminal), tqdm(total=2, bar_format="bar", disable=False):
        expected = terminal.getvalue()
        with suspend_progress_bars(io.StringIO()):
            assert terminal.getvalue() == expected


def test_notice_does_not_wait_for_lock_of_bars(terminal):
    """Holding it would deadlock with a handler that suspends the bars in another thread."""
    thread = threading.Thread(target=log_notice, args=["notice"])
    with contextlib.redirect_stderr(terminal), hold_in_thread(suspend_progress_bars(terminal)):
        thread.start()
        thread.join(10)
        assert terminal.getvalue() == "notice\n"
