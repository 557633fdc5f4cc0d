"""Starting the worker, under bubblewrap by default, and reading the lines that it prints."""

import os
import pickle
import secrets
import shutil
import subprocess
import sys
import tempfile
from dataclasses import dataclass, field
from pathlib import Path

from .job import Job, Limits

LIBRARY = Path(__file__).resolve().parents[2]
_ADVICE = (
    "Install bubblewrap (`apt install bubblewrap`) on a Linux machine that allows user "
    "namespaces. Or, on a disposable machine, add --no-sandbox."
)
_SYSTEM_PATHS = ("/usr", "/bin", "/lib", "/lib64", "/etc/ld.so.cache", "/etc/alternatives")
_WORKER_ENVIRONMENT = {
    **{f"{name}_NUM_THREADS": "1" for name in ("OMP", "OPENBLAS", "MKL", "NUMBA")},
    "PYTHONUTF8": "1",
    "PYTHONHASHSEED": "0",
    "MPLBACKEND": "agg",
    "CUDA_VISIBLE_DEVICES": "",
    "PIP_DRY_RUN": "1",  # for a pip that a cell starts through subprocess
    "PIP_NO_INDEX": "1",
}


@dataclass(frozen=True)
class Sandbox:
    """Where submitted code runs. The limits hold for every kind.

    Attributes:
        kind: ``"bubblewrap"``: no network, and no files but the system's, Python's and the
            library's. ``"user"``: an unprivileged user, for root in a disposable container.
            ``"none"``: the caller's rights. ``"trusted"``: also the caller's environment.
        limits: The time and memory limits.
        hidden: Paths to mask, in case they lie within the visible ones.
    """

    kind: str = "bubblewrap"
    limits: Limits = field(default_factory=Limits)
    hidden: tuple[Path, ...] = ()

    def __post_init__(self) -> None:
        if os.name != "posix" and self.kind != "trusted":
            raise ValueError("Grading a class needs Linux or macOS. On Windows, use WSL.")
        if self.kind == "bubblewrap" and not shutil.which("bwrap"):
            raise ValueError(f"There is no sandbox for the students' code. {_ADVICE}")

    def run_job(
        self, job: Job, kernel_directory: Path | None = None, is_warm_up: bool = False
    ) -> list[bytes]:
        """Run a job in a new worker.

        Args:
            job: The file and its tasks.
            kernel_directory: numba's cache of compiled kernels.
            is_warm_up: Whether the job is trusted to write to that cache. Others get a copy.

        Returns:
            An untrusted line of JSON for each run of a task.
        """
        # A user of its own, so that one submission's processes do not count against another's.
        is_root = self.kind in ("bubblewrap", "user") and os.getuid() == 0
        user_id = 61_000 + secrets.randbelow(4000) if is_root else 0
        with (
            tempfile.TemporaryDirectory(ignore_cleanup_errors=True) as directory,
            tempfile.TemporaryFile() as output,
        ):
            home, command = Path(directory), [sys.executable, "-P", "-m", f"{__package__}.worker"]
            if self.kind == "bubblewrap":
                home = Path("/tmp")
                command[:0] = self._build_bubblewrap_command(job, kernel_directory, is_warm_up)
            elif user_id:
                os.chown(home, user_id, user_id)
            try:
                stderr = subprocess.run(
                    command,
                    input=pickle.dumps((job, user_id, None if is_warm_up else kernel_directory)),
                    stdout=output,
                    stderr=subprocess.PIPE,
                    cwd=directory,
                    env=self._build_environment(home, kernel_directory if is_warm_up else None),
                    timeout=job.timeout + 60,
                    start_new_session=self.kind == "bubblewrap",
                    check=False,
                ).stderr.decode(errors="replace")
            except subprocess.TimeoutExpired:
                stderr = "it timed out"
            output.seek(0)
            lines = output.read().splitlines()
        if lines[:1] != [b"ready"]:  # no student's code has run, so no student is at fault
            cause = stderr.strip().rpartition("\n")[2]
            advice = f" {_ADVICE}" if self.kind == "bubblewrap" else ""
            raise OSError(f"The process for the submitted code did not start ({cause}).{advice}")
        return lines[1:]

    def _build_environment(self, home: Path, kernel_directory: Path | None) -> dict[str, str]:
        environment = _WORKER_ENVIRONMENT | {"IPYTHONDIR": str(home)}
        if self.kind == "trusted":
            import_path = os.pathsep.join([str(LIBRARY.parent), *map(os.path.abspath, sys.path)])
            return {**os.environ, **environment, "PYTHONPATH": import_path}
        return environment | {  # none of the instructor's variables, which may hold tokens
            "PATH": "/usr/bin:/bin",
            "HOME": str(home),
            "TMPDIR": str(home),
            "USER": "student",
            "PYTHONPATH": os.pathsep.join(map(str, [*_list_package_paths(), LIBRARY.parent])),
            "NUMBA_CACHE_DIR": str(kernel_directory or home / "kernels"),
        }

    def _build_bubblewrap_command(
        self, job: Job, kernel_directory: Path | None, is_warm_up: bool
    ) -> list[str]:
        prefixes = dict.fromkeys(map(Path, (sys.base_prefix, sys.prefix)))
        python_paths = [
            prefix / part for prefix in prefixes for part in ("bin", "lib", "lib64", "pyvenv.cfg")
        ]
        visible = [*map(Path, _SYSTEM_PATHS), *python_paths, *_list_package_paths(), LIBRARY]
        # Root keeps its user namespace, and only the capabilities to switch to another user.
        user_options = (
            "--cap-drop ALL --cap-add CAP_SETUID --cap-add CAP_SETGID"
            if os.getuid() == 0
            else "--unshare-user"
        )
        size = 64 * 2**20 + sum(map(len, job.helper_files.values()))
        options = f"""{user_options} --unshare-pid --unshare-net --unshare-ipc --unshare-uts
            --as-pid-1 --die-with-parent --new-session --proc /proc --dev /dev --remount-ro /dev
            --perms 1777 --size {size} --tmpfs /tmp --chdir /tmp""".split()
        for path in filter(None, [*visible, kernel_directory]):
            # bubblewrap would create the parent directories with access for their owner only.
            options += [word for parent in path.parents[-2::-1] for word in ("--dir", str(parent))]
            mode = "--bind" if is_warm_up and path == kernel_directory else "--ro-bind-try"
            options += [mode, str(path), str(path)]
        for secret in map(Path.resolve, self.hidden):
            for path in (each for each in visible if secret.is_relative_to(each.resolve())):
                target = str(path / secret.relative_to(path.resolve()))
                mask = ["--tmpfs", target, "--remount-ro", target]
                options += mask if secret.is_dir() else ["--ro-bind", os.devnull, target]
        return [str(shutil.which("bwrap")), *options, "--remount-ro", "/"]


def _list_package_paths() -> list[Path]:
    return [Path(each) for each in sys.path if each.endswith(("site-packages", "dist-packages"))]
