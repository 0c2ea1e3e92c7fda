import shutil
import threading

import pytest
from batches import write_cohort
from cohorts import read_rows, write_rows
from reviews import Tab, analysed

from pneumoct import run_batch
from pneumoct.results.folder import ResultFolder
from pneumoct.review.server import review_results


@pytest.fixture(scope="session")
def first_result(phantom, tmp_path_factory):
    return analysed(phantom, tmp_path_factory.mktemp("review"))


@pytest.fixture
def out(first_result, tmp_path):
    """A copy, which finds its scan as the first does."""
    return shutil.copytree(first_result, tmp_path / "out")


@pytest.fixture
def server(out):
    with review_results(out) as running:
        yield running


@pytest.fixture
def tab(server):
    return Tab(server.address)


@pytest.fixture(scope="session")
def manifest(tmp_path_factory):
    """Three cases with awkward names, the second with lesions. Their batch lies beside it."""
    path, names = write_cohort(tmp_path_factory.mktemp("cohort"), 3), ["a&b #1", "größe 50%", "c'"]
    write_rows(path, [row | {"case": n} for row, n in zip(read_rows(path), names, strict=True)])
    run_batch(path, path.with_name("batch"), workers=1)
    return path


@pytest.fixture
def batch(manifest, tmp_path):
    return shutil.copytree(manifest.with_name("batch"), tmp_path / "batch")


@pytest.fixture
def no_pictures(monkeypatch):
    """A report takes most of a save's time."""
    monkeypatch.setattr("pneumoct.results.folder.scan_page", lambda *_, **__: "")


@pytest.fixture
def saves_may_end(monkeypatch, no_pictures):
    """Each save lasts, with its folder locked, until this is set."""
    event, save = threading.Event(), ResultFolder.save

    def slow_save(*arguments, **options):
        assert event.wait(120)
        return save(*arguments, **options)

    monkeypatch.setattr(ResultFolder, "save", slow_save)
    yield event
    event.set()
