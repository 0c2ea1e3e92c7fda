"""Random sequences of runs, edits, ratings and kills, against a model of the reader's work."""

import csv
import os
import random
import shutil
from contextlib import contextmanager, suppress
from dataclasses import dataclass, replace
from itertools import count
from pathlib import Path

import numpy as np
import pytest
from batches import GEOMETRY, write_cohort
from cohorts import read_rows, write_rows
from phantom import make_phantom, save_nifti
from reviews import Tab, dab

from pneumoct import (
    CaseSettings,
    InputError,
    LabelMap,
    analyze_scan,
    export_approved,
    read_result,
    review_results,
    run_batch,
)
from pneumoct.io.nifti import write_labels
from pneumoct.results.reader_work import read_verdict
from pneumoct.review.codes import unpacked
from pneumoct.review.workspace import Workspace
from pneumoct.subprocesses import IsolatedProcess
from pneumoct.volume.structures import LESIONS

PHANTOM = make_phantom()
LUNG_VOXELS = np.argwhere(PHANTOM.lobes)


@dataclass(frozen=True)
class Case:
    """Lesion masks are held as bytes. `shown` is `saved` with the unsaved edits."""

    scan: int
    first: bytes
    saved: bytes
    shown: bytes
    first_is_the_readers: bool = False
    rating: int | None = None
    rated: bytes = b""
    remark: str = ""

    @property
    def outdated(self):
        return bool(self.rating) and not self.rated == self.saved == self.shown

    @property
    def approved(self):
        return (self.rating or 0) >= 4 and not self.outdated

    def after_run(self, scan, lesions):
        edited = self.first_is_the_readers or not self.first == self.saved == self.shown
        if edited or self.approved or (scan != self.scan and (self.rating or self.remark)):
            return self
        return replace(self, scan=scan, first=lesions, saved=lesions, shown=lesions)


class Machine:
    """Each step acts on the case `one`, and gives the states that the case passes through."""

    def __init__(self, root, seed, monkeypatch):
        self.root, self.random, self.monkeypatch = root, random.Random(seed), monkeypatch
        self.out, self.folder = root / "out", root / "out/cases/one"
        self.scans = [make_phantom(n).hu for n in range(2)]
        for n, hu in enumerate(self.scans):
            save_nifti(root / f"scan{n}.nii", hu, GEOMETRY)
        self.masks = [0 * PHANTOM.lesions, PHANTOM.lesions]
        self.rows, self.versions = read_rows(write_cohort(root, 2)), count()
        self.run_batch(0, 1)
        self.case = Case(0, *[self.masks[1].tobytes()] * 3)

    def run_batch(self, scan, masks):
        one = {"case": "one", "path": f"scan{scan}.nii", "lesions": f"lesions{masks}.nii"}
        rows = [self.rows[0] | {"case": "bystander"}, self.rows[1] | one]
        settings = CaseSettings(overwrite=self.random.random() < 0.5)
        run_batch(write_rows(self.root / "manifest.csv", rows), self.out, settings)

    def other_inputs(self):
        return self.case.scan ^ (self.random.random() < 0.3), self.random.randrange(2)

    def rerun(self):
        scan, masks = self.other_inputs()
        self.monkeypatch.setattr("pneumoct.batch.settings.__version__", str(next(self.versions)))
        self.run_batch(scan, masks)
        return [self.case.after_run(scan, self.masks[masks].tobytes())]

    def overwrite(self, inputs=None):
        scan, masks = inputs or self.other_inputs()
        given = {"lobes": PHANTOM.lobes, "lesions": self.masks[masks], "pleura": self.masks[0]}
        given = {name: LabelMap(labels, GEOMETRY) for name, labels in given.items()}
        with suppress(InputError):
            analyze_scan(self.root / f"scan{scan}.nii", self.folder, overwrite=True, **given)
        return [self.case.after_run(scan, self.masks[masks].tobytes())]

    @contextmanager
    def editor(self):
        with review_results(self.out) as server:
            yield Tab(server.address, "one")

    def edit(self):
        voxel = self.random.choice(LUNG_VOXELS).tolist()
        with self.editor() as tab:
            tab.edit(dab(voxel, "consolidation", radius_mm=6))
            return [replace(self.case, shown=tab.masks()["lesions"].tobytes())]

    def discard(self):
        with self.editor() as tab:
            tab.act("discard")
        return [replace(self.case, shown=self.case.saved)]

    def save(self):
        with self.editor() as tab:
            tab.act("save")
        return [replace(self.case, saved=self.case.shown)]

    def restore(self):
        with self.editor() as tab:
            tab.act("restore")
            tab.act("save")
        restored = replace(self.case, shown=self.case.first)
        return [restored, replace(restored, saved=restored.shown)]

    def rate(self):
        rating, saved = (
            self.random.choice([None, 2, 4]) if self.case.rating else 5,
            replace(self.case, saved=self.case.shown),
        )
        with self.editor() as tab:
            if tab.state["unsaved"]:
                tab.act("save")
            tab.rate(rating)
        return [saved, replace(saved, rating=rating, rated=saved.saved)]

    def remark(self):
        remark = "" if self.case.remark else 'Two lines,\n"quoted"'
        with self.editor() as tab:
            tab.act("remark", before=self.case.remark, remark=remark)
        return [replace(self.case, remark=remark)]

    def other_program(self):
        if self.case.shown != self.case.saved:
            return self.discard()
        lesions = np.frombuffer(self.case.saved, np.uint8).reshape(GEOMETRY.shape).copy()
        lesions[tuple(self.random.choice(np.argwhere((lesions == 0) & (PHANTOM.lobes > 0))))] = 1
        case = replace(self.case, saved=lesions.tobytes(), shown=lesions.tobytes())
        if not read_result(self.folder).document.provenance.edits:
            case = replace(case, first=case.saved, first_is_the_readers=True)
        write_labels(
            self.folder / LESIONS.file_name, LabelMap(lesions, GEOMETRY, names=LESIONS.names)
        )
        return [case]

    def killed(self, step):
        """Take the step, and then go on from the folder as it was before one of its renames."""
        copies = []

        def copying(original):
            def operation(path, *arguments, **options):
                if path.is_relative_to(self.out) and self.random.randrange(next(seen)) == 0:
                    copies.append(self.root / f"killed{next(self.versions)}")
                    with suppress(shutil.Error):
                        shutil.copytree(self.out, copies[-1])
                return original(path, *arguments, **options)

            return operation

        seen = count(1)
        with self.monkeypatch.context() as patch:
            for name in ("rename", "replace", "unlink"):
                patch.setattr(Path, name, copying(getattr(Path, name)))
            states = step()
        if copies:
            shutil.rmtree(self.out)
            copies[-1].rename(self.out)
        return [self.case, *states]

    def check(self, states):
        """Open the folder, and go on from the one of `states` that it holds."""
        case = Workspace(self.out).case("one")
        verdict = read_verdict(self.folder)
        scan = [np.array_equal(case.ct.hu, hu) for hu in self.scans].index(True)
        masks = (
            unpacked(codes)["lesions"].tobytes()
            for codes in (case.history.saved.codes, case.history.codes)
        )
        found = (scan, *masks, verdict.rating, verdict.remark, verdict.outdated)
        agree = [
            [
                a == b
                for a, b in zip(
                    found, (c.scan, c.saved, c.shown, c.rating, c.remark, c.outdated), strict=True
                )
            ]
            for c in states
        ]
        assert any(map(all, agree)), agree
        self.case = states[list(map(all, agree)).index(True)]

    def check_table(self):
        with (self.out / "cohort.csv").open(newline="") as file:
            bystander, row = csv.DictReader(file)
        stored, case = read_result(self.folder), self.case
        assert (bystander["status"], bystander["opacity_ml"]) == ("ok", "0.0")
        assert float(row["opacity_ml"]) == stored.lungs.opacity_ml
        if not stored.edited:
            voxels = np.count_nonzero(np.frombuffer(case.saved, np.uint8))
            assert stored.lungs.opacity_ml == pytest.approx(voxels * GEOMETRY.voxel_ml)
        assert (row["review_rating"], row["review_remark"]) == (str(case.rating or ""), case.remark)
        assert (row["review_outdated"] == "True") == case.outdated


@pytest.fixture
def quick(monkeypatch):
    """No pictures, no waiting for the disk and no processes: none of them is tested here."""
    monkeypatch.setattr(IsolatedProcess, "call", lambda self, function, seconds: function())
    monkeypatch.setattr("pneumoct.batch.workers.thread_count", lambda: 1)
    monkeypatch.setattr("pneumoct.results.folder.DisplayVolume.of", lambda *_: None)
    monkeypatch.setattr("pneumoct.results.folder.scan_page", lambda *_, **__: "")
    monkeypatch.setattr("pneumoct.batch.case.thumbnail", lambda *_: np.zeros((8, 8), np.uint8))
    monkeypatch.setattr("os.fsync", lambda _: None)


STEPS = {"rerun": 3, "overwrite": 2, "edit": 3, "discard": 1, "save": 2, "restore": 2, "rate": 3}
STEPS |= {"remark": 1, "other_program": 0.5}


@pytest.mark.usefixtures("quick")
@pytest.mark.parametrize("seed", range(int(os.environ.get("PNEUMOCT_SEQUENCES", "4"))))
def test_no_sequence_loses_a_readers_work_or_leaves_the_table_behind(seed, tmp_path, monkeypatch):
    machine = Machine(tmp_path, seed, monkeypatch)
    # Each kind of work, alone, first meets another scan and other masks.
    machine.check(getattr(machine, ("edit", "rate", "remark", "other_program")[seed % 4])())
    for inputs in ((1, 1), (0, 0)):
        machine.check(machine.overwrite(inputs))
    for name in machine.random.choices(list(STEPS), list(STEPS.values()), k=10):
        step, kill = getattr(machine, name), machine.random.random() < 0.35
        print(name, "killed" * kill)
        states = machine.killed(step) if kill else step()[-1:]
        if not kill and name not in ("overwrite", "other_program"):
            # These write the table themselves. For the rest, opening mends it.
            machine.case = states[0]
            machine.check_table()
        machine.check(states)
        machine.check_table()
    if machine.case.approved:
        assert len(read_rows(export_approved(machine.out, tmp_path / "set"))) == 1
    else:
        with pytest.raises(InputError, match="No case"):
            export_approved(machine.out, tmp_path / "set")


@pytest.mark.usefixtures("quick")
def test_a_rating_or_a_save_reads_no_other_case(tmp_path, monkeypatch):
    machine, opened, original = Machine(tmp_path, 0, monkeypatch), [], Path.open

    def noting(path, *arguments, **options):
        opened.append(str(path))
        return original(path, *arguments, **options)

    with review_results(machine.out) as server:
        tab = Tab(server.address, "one")
        Tab(server.address, "bystander")
        monkeypatch.setattr(Path, "open", noting)
        tab.edit(dab(LUNG_VOXELS[0].tolist()))
        tab.act("save")
        tab.rate(5)
    assert any("cohort.csv" in path for path in opened)
    assert not [path for path in opened if "bystander" in path]
    assert read_rows(machine.out / "cohort.csv")[1]["review_rating"] == "5"
