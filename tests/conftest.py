import gc
import os
import subprocess
import sys
import tempfile
from pathlib import Path

import pytest
from hypothesis import HealthCheck, settings

os.environ.setdefault("SDL_VIDEODRIVER", "dummy")
os.environ.setdefault("SDL_AUDIODRIVER", "dummy")
os.environ["MLFLOW_DISABLE_TELEMETRY"] = "true"

# The first process makes a compilation cache for this run of the tests. Its children inherit it.
if "PYTEST_XDIST_WORKER" not in os.environ:
    _CACHE = tempfile.TemporaryDirectory(prefix="dqnx-tests-")
    os.environ["JAX_COMPILATION_CACHE_DIR"] = _CACHE.name
    os.environ["JAX_PERSISTENT_CACHE_MIN_COMPILE_TIME_SECS"] = "0"
    # Compiling is over half of the tests' time, and XLA's older code generator needs 40% less.
    # An empty XLA_FLAGS tests with the usual one. A JAX that lacks a flag would abort.
    _QUICK = "--xla_cpu_use_fusion_emitters=false --xla_cpu_parallel_codegen_split_count=1"
    _PROBE = [sys.executable, "-c", "import jax; jax.numpy.zeros(1)"]
    _PROBED = subprocess.run(_PROBE, env=os.environ | {"XLA_FLAGS": _QUICK}, capture_output=True)
    os.environ.setdefault("XLA_FLAGS", "" if _PROBED.returncode else _QUICK)

# Tracing makes millions of objects, and every full collection walks over all that JAX has cached.
gc.set_threshold(50_000, 20, 100)

settings.register_profile(
    "seeded",
    derandomize=True,
    deadline=None,
    database=None,
    suppress_health_check=list(HealthCheck),
)
settings.load_profile("seeded")


@pytest.fixture
def cli(tmp_path, monkeypatch, capsys):
    """Runs the command in this process, in an empty folder. Gives (status, stdout, stderr)."""
    from dqnx.cli import main

    monkeypatch.chdir(tmp_path)

    def run(*words):
        status = main([str(word) for word in words])
        return status, *capsys.readouterr()

    return run


@pytest.fixture
def start(tmp_path):
    """Starts the command as a real process, and ends it after the test."""
    processes = []

    def run(*words):
        command = [sys.executable, "-m", "dqnx", *map(str, words)]
        pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE}
        processes.append(subprocess.Popen(command, cwd=tmp_path, text=True, **pipes))
        return processes[-1]

    yield run
    for process in processes:
        process.kill()
        process.communicate()


@pytest.fixture
def probes_file():
    return Path(__file__).with_name("probes.py")
