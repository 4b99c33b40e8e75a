"""A tracked job under a real shell on a real terminal."""

import os
import pty
import select
import signal
import sys

import pytest

JOB = """
import os, signal, sys, time
count = 0
def interrupted(*_):
    global count
    count += 1
signal.signal(signal.SIGINT, interrupted)
signal.signal(signal.SIGCONT, lambda *_: os.write(1, b"continued\\n"))
print("terminal", all(map(os.isatty, range(3))), os.tcgetpgrp(0) == os.getpgrp(), flush=True)
print("read", input(), flush=True)
while not count:
    time.sleep(0.01)
time.sleep(0.5)
sys.exit(40 + count)
"""


@pytest.fixture
def shell(tmp_path):
    """Types into bash, and waits for what it should answer."""
    pid, terminal = pty.fork()
    if not pid:
        # As in a new terminal, even if the tests run in the background or under nohup.
        for number in (signal.SIGHUP, signal.SIGINT, signal.SIGTSTP):
            signal.signal(number, signal.SIG_DFL)
        os.chdir(tmp_path)
        os.execvp("bash", ["bash", "--norc", "--noediting", "+o", "history", "-i"])

    def converse(keys, answer):
        os.write(terminal, keys.encode())
        seen = b""
        while answer.encode() not in seen:
            assert select.select([terminal], [], [], 60)[0], f"no {answer!r} in {seen!r}"
            seen += os.read(terminal, 4096)

    yield converse
    os.kill(pid, signal.SIGHUP)
    os.close(terminal)
    os.waitpid(pid, 0)


def test_the_job_has_the_terminal_and_gets_each_key_once(memfit, shell, tmp_path):
    (tmp_path / "job.py").write_text(JOB)
    shell(f"{memfit} track -- {sys.executable} job.py\n", "terminal True True")
    shell("hello\n", "read hello")
    shell("\x1a", "Stopped")
    shell("fg\n", "continued")
    shell("\x03", "Last")
    shell("echo status $?\n", "status 41")


def test_a_job_that_run_reads_along_with_still_has_a_terminal(memfit, shell, tmp_path):
    (tmp_path / "job.py").write_text(JOB.replace("count = 0", "count = 0\nprint('width', os.get_terminal_size()[0])"))
    shell("stty cols 123\n", "stty")
    shell(f"{memfit} run --no-cache -- {sys.executable} job.py {{batch}}\n", "width 123\r\nterminal True True\r\n")
    shell("hello\n", "read hello")
    shell("\x03", "Last")
    shell("echo status $?\n", "status 41")
