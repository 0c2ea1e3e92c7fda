import os
import signal
import sys
import time
from contextlib import closing
from functools import partial
from importlib import import_module

import pytest

from pneumoct.batch.case import Job, run_case
from pneumoct.batch.records import CohortFolder
from pneumoct.batch.settings import CaseSettings
from pneumoct.batch.workers import run_isolated
from pneumoct.results.scans import ScanLocation
from pneumoct.subprocesses import IsolatedProcess, ProcessLostError


@pytest.fixture
def process():
    with closing(IsolatedProcess(threads=1)) as process:
        yield process


@pytest.mark.parametrize(
    ("call", "seconds", "cause"),
    [
        (partial(time.sleep, 60), 0.5, "longer than the limit of 0.5 s"),
        (partial(signal.raise_signal, signal.SIGKILL), 60, "lack of memory"),
        (partial(signal.raise_signal, signal.SIGTERM), 60, r"crashed \(Terminated"),
        (partial(import_module, "absent"), 60, "status 1"),
    ],
)
def test_a_lost_process_tells_its_cause_and_is_replaced(process, call, seconds, cause):
    first = process.call(os.getpid, 60)
    assert process.call(os.getpid, 60) == first
    with pytest.raises(ProcessLostError, match=cause):
        process.call(call, seconds)
    assert process.call(os.getpid, 60) != first


def test_what_a_call_prints_does_not_spoil_its_answer(process):
    assert process.call(partial(os.write, 1, b"chatter"), 60) == 7


def test_a_call_finds_nothing_on_its_standard_input(process):
    """If it found the pipe of orders, loading NumPy would hang on Windows."""
    assert process.call(partial(os.read, 0, 1), 20) == b""


def test_last_words_are_those_of_the_last_call(process):
    process.call(partial(os.write, 2, b"chatter"), 60)
    with pytest.raises(ProcessLostError) as lost:
        process.call(partial(import_module, "Łódź"), 60)
    assert lost.value.last_words == "ModuleNotFoundError: No module named 'Łódź'"


def test_an_import_error_in_the_worker_is_named(process, tmp_path, monkeypatch):
    (scan := tmp_path / "Zzyzx Quorra.nii").touch()
    (tmp_path / "numpy.py").write_text("raise ImportError('a broken install')")
    monkeypatch.setattr(sys, "path", [str(tmp_path), *sys.path])
    task = partial(
        run_case, Job("case", ScanLocation(scan)), CaseSettings(), CohortFolder(tmp_path)
    )
    lost = run_isolated(process, task, CaseSettings())
    assert lost.reason.endswith("ImportError: a broken install")


def test_an_unforeseen_error_shows_its_words_on_request_only(tmp_path, monkeypatch):
    def read_ct(path, **options):
        raise ValueError(f"no luck with {path}")

    (scan := tmp_path / "Zzyzx.nii").touch()
    monkeypatch.setattr("pneumoct.results.scans.read_ct", read_ct)
    for keep_paths in (False, True):
        settings = CaseSettings(keep_paths=keep_paths)
        record = run_case(Job("case", ScanLocation(scan)), settings, CohortFolder(tmp_path / "out"))
        assert record.reason.startswith("ValueError")
        assert ("Zzyzx" in record.reason) == keep_paths
