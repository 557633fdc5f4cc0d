"""The first process inside the sandbox. It imports torch once, and supervises a job's sessions.

It reads the job from the grader, which it trusts, and prints a line of JSON for each run of a task.
The grader trusts nothing in those lines.
"""

import contextlib
import json
import multiprocessing
import os
import pickle
import shutil
import signal
import sys
import time
from multiprocessing.connection import wait
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

from ..outcomes import Failure
from .job import CRASH, Job
from .session import HAS_TIMERS, Session, describe_timeout

MAX_MESSAGE_BYTES = 32 * 2**20
MAX_OUTPUT_BYTES = 128 * 2**20
MAX_PROCESSES = 8  # threads count too
_OVERSIZED = Failure("form", "Your answer returns far more numbers than expected.")
_STARTUP_SECONDS = 120


def main() -> None:
    """Run the job on standard input."""
    job, user_id, kernel_directory = pickle.load(sys.stdin.buffer)
    if user_id:  # Linux does not limit the processes of root
        os.setgroups([])
        os.setgid(user_id)
        os.setuid(user_id)
    if kernel_directory:  # numba reads compiled kernels only from a directory that it can write
        shutil.copytree(kernel_directory, os.environ["NUMBA_CACHE_DIR"], dirs_exist_ok=True)
    signal.signal(signal.SIGINT, signal.SIG_DFL)  # process 1 ignores signals with no handler
    print("ready", flush=True)
    _Supervisor(job, is_isolated=bool(user_id) or os.getpid() == 1).run_job()


class _Supervisor:
    def __init__(self, job: Job, is_isolated: bool) -> None:
        self.job, self.is_isolated, self.start_time = job, is_isolated, time.monotonic()
        self.aborted_steps: dict[str, Failure] = {}

    def run_job(self) -> None:
        """Start a new session after each step that kills the last."""
        while time.monotonic() < self.start_time + self.job.timeout:
            with TemporaryDirectory(dir=Path.cwd(), ignore_cleanup_errors=True) as directory:
                for name, contents in self.job.helper_files.items():
                    with contextlib.suppress(OSError):  # a name that this file system rejects
                        Path(directory, name).parent.mkdir(parents=True, exist_ok=True)
                        Path(directory, name).write_bytes(contents)
                step, failure = self._supervise_session(directory)
            if not step or step in self.aborted_steps:
                break
            self.aborted_steps[step] = failure

    def _supervise_session(self, directory: str) -> tuple[str, Failure]:
        """Run one session. Return the step that killed it, or "" if it finished, and the cause."""
        context: Any = multiprocessing.get_context("fork" if sys.platform == "linux" else "spawn")
        reader, writer = context.Pipe(duplex=False)
        process = context.Process(target=self._run_session, args=(directory, reader, writer))
        process.start()
        writer.close()
        step, seconds, failure = "start", 0, CRASH
        deadline = time.monotonic() + _STARTUP_SECONDS
        try:
            while step and (remaining := deadline - time.monotonic()) > 0:
                if reader not in wait([reader, process.sentinel], remaining):
                    break
                message = reader.recv_bytes(MAX_MESSAGE_BYTES)
                if not message.startswith(b"{"):
                    step, seconds, wall_seconds = json.loads(message)
                    deadline = min(
                        time.monotonic() + wall_seconds, self.start_time + self.job.timeout
                    )
                elif sys.stdout.buffer.tell() < MAX_OUTPUT_BYTES:
                    sys.stdout.buffer.write(message + b"\n")
                    sys.stdout.flush()
        except (EOFError, OSError, ValueError, TypeError) as error:
            failure = _OVERSIZED if "bad message length" in str(error) else CRASH
        is_late = time.monotonic() >= deadline
        _kill_processes(process, self.is_isolated)
        if is_late or (HAS_TIMERS and process.exitcode == -signal.SIGPROF):
            failure = Failure("timeout", describe_timeout(seconds))
        return step, failure

    def _run_session(self, directory: str, reader: Any, writer: Any) -> None:
        reader.close()
        os.chdir(directory)
        null_device = os.open(os.devnull, os.O_RDWR)
        for descriptor in range(3):
            os.dup2(null_device, descriptor)
        if "parsing" not in self.aborted_steps:
            session = Session(self.job, self.aborted_steps, self.start_time, writer)
            if os.name == "posix":
                _limit_resources(self.job.limits.megabytes, self.is_isolated)
            session.run_file()
        writer.send_bytes(b'["", 0, 0]')


def _kill_processes(process: Any, is_isolated: bool) -> None:
    # Alone in its PID namespace or under its own user, the worker can kill all the descendants.
    for target in [-process.pid, *[-1] * is_isolated] if os.name == "posix" else []:
        with contextlib.suppress(OSError):
            os.kill(target, signal.SIGKILL)
    process.kill()
    process.join()
    with contextlib.suppress(ChildProcessError):
        while os.getpid() == 1:
            os.wait()


def _limit_resources(megabytes: int, is_isolated: bool) -> None:
    import resource

    os.setsid()
    limits = {resource.RLIMIT_CORE: 0, resource.RLIMIT_FSIZE: 16 * 2**20}
    if is_isolated:  # otherwise the user's other processes would count
        limits[resource.RLIMIT_NPROC] = MAX_PROCESSES
    if sys.platform == "linux":
        pages = Path("/proc/self/statm").read_text().split()
        mapped, data = (int(pages[column]) * resource.getpagesize() for column in (0, 5))
        limits[resource.RLIMIT_DATA] = data + megabytes * 2**20
        # RLIMIT_DATA omits shared mappings. RLIMIT_AS counts them, and libraries too.
        limits[resource.RLIMIT_AS] = mapped + (megabytes + 2048) * 2**20
        with contextlib.suppress(OSError):  # the kernel's out-of-memory killer picks this first
            Path("/proc/self/oom_score_adj").write_text("1000")
    for kind, limit in limits.items():
        resource.setrlimit(kind, (limit, limit))


if __name__ == "__main__":
    main()
    os._exit(0)  # unloading torch takes a third of a second
