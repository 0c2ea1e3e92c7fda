"""A cohort, start to finish."""

import os
from contextlib import closing, nullcontext, suppress
from dataclasses import replace
from functools import partial
from pathlib import Path

from pneumoct.analysis.steps import needs_segmenter
from pneumoct.batch.case import Job, run_case
from pneumoct.batch.discovery import find_studies
from pneumoct.batch.follow_up import compare_pairs, with_follow_up
from pneumoct.batch.listing import REGION_MASK, ListedCase, Manifest, tree_cases
from pneumoct.batch.records import MISSING, BatchDocument, CaseRecord, CohortFolder, Row, Status
from pneumoct.batch.settings import CaseSettings
from pneumoct.batch.summary import BatchResult, Summary, summary_folder
from pneumoct.batch.workers import LostTask, run_tasks
from pneumoct.errors import InputError
from pneumoct.io.naming import paths_withheld
from pneumoct.io.secrets import Secret
from pneumoct.notes import Code
from pneumoct.progress import Progress, silent
from pneumoct.results.migration import strike_file_names
from pneumoct.results.reader_work import Protected, protected
from pneumoct.volume.feature_regions import EACH_LABEL, WHOLE_LUNGS


def run_batch(
    source: str | os.PathLike[str],
    output: str | os.PathLike[str],
    settings: CaseSettings | None = None,
    *,
    changes: bool = True,
    same_patient: bool = False,
    workers: int | None = None,
    scheduler: str | None = None,
    progress: Progress = silent,
) -> BatchResult:
    """Analyse a cohort into cohort.csv, index.html and a folder for each case, or resume that.

    A case that is refused, crashes or hangs gets a row that says so, and raises nothing.

    Args:
        source: A folder tree of studies, or a manifest with a `path` column.
        output: The folder to write.
        settings: How each case is analysed.
        changes: Compare each study of a patient with the one before, into changes.csv and .html.
        same_patient: Compare them even if their headers or chests speak for two patients.
        workers: How many cases run at once on this machine. The default fits its cores and memory.
        scheduler: The address of a Dask scheduler, whose workers run the cases instead.
        progress: Called at the start, and after each case or pair that had to be done.

    >>> Path("scans").mkdir()
    >>> Path("scans/Jane Doe.nii").touch()
    >>> batch = run_batch("scans", "cohort")
    >>> batch.counts
    {'refused': 1}
    >>> "Doe" in batch.table.read_text()
    False
    """
    settings = settings or CaseSettings()
    if workers is not None and scheduler:
        raise InputError("`workers` has no effect with `scheduler`.")
    if workers is not None and workers < 1:
        raise InputError("`workers` must be 1 or more.")
    if same_patient and not changes:
        raise InputError("`same_patient` has no effect, since no studies are compared.")
    folder = CohortFolder(Path(output).resolve())
    settings.check_models(has_manifest=not Path(source).is_dir())
    summary_folder(folder, overwrite=settings.overwrite).check()
    found, private_columns = listed_cases(Path(source), folder, settings, timed=changes)
    settings, cases = _fitted(settings, found)
    with folder.locked():
        earlier = (folder.contents() or BatchDocument()).listed
        _run_cases(cases, settings, folder, workers, scheduler, progress)
        listed: dict[str, Row] = {
            name: case.columns | ({"input": case.place} if settings.keep_paths else {})
            for name, case in cases.items()
        }
        missing = _mark_missing(folder, folder.cases_besides(cases))
        # A manifest says which cases belong to the cohort. A tree only shows which are at hand.
        listed |= missing if Path(source).is_dir() else {}
        contents = BatchDocument(listed=listed)
        if changes:
            contents = with_follow_up(listed, cases, folder, earlier, same_patient=same_patient)
            locations = {name: case.job.scan for name, case in cases.items()}
            compare_pairs(
                contents.pairs,
                locations,
                settings,
                folder,
                workers=workers,
                scheduler=scheduler,
                progress=progress,
            )
        with folder.writing():
            result = Summary(folder, contents).write(overwrite=settings.overwrite)
    dropped = (case for case in missing if case not in listed)
    left_out = [case for case in dropped if protected(folder.result(case)) != Protected.NOTHING]
    return replace(result, left_out=left_out, private_columns=private_columns)


def list_cases(source: str | os.PathLike[str], output: str | os.PathLike[str]) -> dict[str, Path]:
    """The key to a batch: each case's name, with the full path of its input. Writes nothing.

    Args:
        source: The folder tree or manifest, as for `run_batch`.
        output: The batch's folder, which need not exist yet.

    >>> Path("named").mkdir()
    >>> Path("named/Jane Doe.nii").touch()
    >>> [path.name for path in list_cases("named", "cohort").values()]
    ['Jane Doe.nii']
    """
    return {case: job.location for case, job in listed_jobs(Path(source), Path(output)).items()}


def listed_jobs(source: Path, output: Path) -> dict[str, Job]:
    cases, _ = listed_cases(source, CohortFolder(output.resolve()), CaseSettings(keep_paths=True))
    return {case.job.case: case.job for case in cases}


def listed_cases(
    source: Path, folder: CohortFolder, settings: CaseSettings, *, timed: bool = False
) -> tuple[list[ListedCase], list[str]]:
    """With a manifest's columns that are not copied. `timed` also reads its dates and order."""
    if not source.exists():
        raise InputError(f"{source} does not exist.")
    if not source.is_dir():
        manifest = Manifest(source, settings)
        return manifest.cases(folder, timed=timed), manifest.private_columns
    if settings.keep_columns:
        raise InputError("`keep_columns` has no effect without a manifest.")
    with nullcontext() if settings.keep_paths else paths_withheld():
        studies = find_studies(source.resolve(), skip=folder.path)
    if not studies and not any(folder.read(case).row for case in folder.cases()):
        raise InputError(f"{source} holds no DICOM study, zip, or NIfTI, NRRD or MetaImage file.")
    return tree_cases(source.resolve(), studies, folder), []


def _fitted(
    settings: CaseSettings, cases: list[ListedCase]
) -> tuple[CaseSettings, dict[str, ListedCase]]:
    """The settings and the cases by name, checked against each other."""
    given = ({*case.job.masks, *case.job.blank_masks} for case in cases)
    if settings.segmenter and cases and not any(map(needs_segmenter, given)):
        raise InputError("`segmenter` has no effect, since every case has its lungs and lesions.")
    if settings.lobe_model and cases and all("lobes" in case.job.masks for case in cases):
        raise InputError("`lobe_model` has no effect, since every case has its lobes.")
    has_masks = any(case.job.region_mask for case in cases)
    if has_masks and settings.extraction and settings.regions == (WHOLE_LUNGS,):
        both = replace(settings.extraction, regions=(WHOLE_LUNGS, EACH_LABEL))
        settings = settings.model_copy(update={"radiomics": both})
    if EACH_LABEL not in settings.regions:
        cases = [replace(case, job=replace(case.job, region_mask=None)) for case in cases]
    elif not has_masks:
        raise InputError(f"The region {EACH_LABEL} needs a manifest with a '{REGION_MASK}' column.")
    return settings, {case.job.case: case for case in cases}


def _run_cases(
    cases: dict[str, ListedCase],
    settings: CaseSettings,
    folder: CohortFolder,
    workers: int | None,
    scheduler: str | None,
    progress: Progress,
) -> None:
    tasks, secret = {}, Secret.for_paths()
    for name, case in cases.items():
        record, quick_key = folder.read(name), ""
        with suppress(OSError, InputError):
            quick_key = case.job.quick_key(settings, secret)
        if record.outcome == Status.FAILED or not quick_key or record.quick_key != quick_key:
            # A folder of its own, without what this one has cached.
            tasks[name] = partial(run_case, case.job, settings, replace(folder), quick_key)
    progress(0, len(tasks), f"{len(cases)} cases, {len(tasks)} to do")
    with closing(run_tasks(tasks, settings, workers=workers, scheduler=scheduler)) as ended:
        for done, (name, outcome) in enumerate(ended, 1):
            if isinstance(outcome, LostTask):
                record = folder.read(name).after(Status.FAILED, outcome.reason)
            else:
                record = outcome
            _store(folder, name, _with_identity(record, cases[name]))
            progress(done, len(tasks), f"{name} {record.status}")


def _with_identity(record: CaseRecord, case: ListedCase) -> CaseRecord:
    if (identity := case.identity) is None:
        return record
    if record.status == Status.KEPT and record.identity.content:
        # A result that is kept goes on being known by the scan that it came from.
        identity = identity.model_copy(update={"content": record.identity.content})
    return record.model_copy(update={"identity": identity})


def _mark_missing(folder: CohortFolder, cases: list[str]) -> dict[str, Row]:
    """Record that these cases are missing, and give the columns of those that have a result."""
    rows: dict[str, Row] = {}
    for case in cases:
        with folder.writing():
            _store(folder, case, record := folder.read(case).after(Status.REFUSED, MISSING))
        if record.row:
            rows[case] = {"patient": record.identity.patient or case}
    return rows


def _store(folder: CohortFolder, case: str, record: CaseRecord) -> None:
    if record.status == Status.KEPT and Code.UNREADABLE_FILES in str(record.row.get("notes")):
        strike_file_names(folder.result(case))
    folder.write(case, record)
