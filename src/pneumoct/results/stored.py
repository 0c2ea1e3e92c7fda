"""Opening a result folder, and holding it still."""

import csv
import os
import re
from collections.abc import Iterable, Iterator
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import dataclass, replace
from functools import cached_property
from pathlib import Path

from filelock import FileLock

from pneumoct.analysis.document import (
    FORMAT,
    FORMAT_VERSION,
    AerationFigures,
    ResultDocument,
)
from pneumoct.analysis.result import Result
from pneumoct.errors import OutputError
from pneumoct.io.output import OutputFolder, file_sha256
from pneumoct.io.reading import read_mask
from pneumoct.io.result_files import FEATURES, REPORT, RESULT
from pneumoct.io.stored_json import stored_json
from pneumoct.radiomics.row import ABOUT_COLUMNS, Features
from pneumoct.results.migration import from_format_1, read_options_from_notes
from pneumoct.threads import in_threads
from pneumoct.volume.geometry import read_only
from pneumoct.volume.images import LabelMap, ReadOptions
from pneumoct.volume.structures import STRUCTURES

REVIEW = "review"
MASK_FILES = tuple(structure.file_name for structure in STRUCTURES.values())

_KEY_IMAGES = re.compile(r'<section id="key-images">.*?</section>', re.DOTALL)
_IMAGE = re.compile(r'<img src="(data:image/jpeg;base64,[\w+/=]*)" alt="([^"]*)"')


@dataclass(frozen=True, eq=False, repr=False)
class StoredResult(Result):
    """A result in its folder, without the scan. Masks and features are read when first used.

    >>> import pneumoct
    >>> from pneumoct.demo.simulation import small_sample
    >>> _ = pneumoct.analyze_scan(small_sample(), "out")
    >>> Path("out/lobes.nii.gz").unlink()
    >>> stored = pneumoct.read_result("out")
    >>> len(stored.lobes), "lobes" in stored.masks, stored.edited
    (5, False, frozenset())
    """

    folder: Path

    @property
    def aeration(self) -> AerationFigures:
        return self.document.aeration

    @property
    def masks(self) -> dict[str, LabelMap]:
        """The masks that are in the folder. One that was edited since is the user's."""
        return dict(self._masks)

    @cached_property
    def edited(self) -> frozenset[str]:
        """The structures whose masks have changed since the figures were measured."""
        return frozenset(
            name
            for name, path in self._mask_paths().items()
            if file_sha256(path) != self.document.files[path.name]
        )

    @property
    def read_options(self) -> ReadOptions:
        """What the user stated about the scan, such as its `hu_offset`."""
        inputs = self.document.provenance.inputs
        return inputs.read_options if inputs else read_options_from_notes(self)

    @property
    def radiomics(self) -> Features | None:
        settings = self.document.provenance.settings.radiomics
        if settings is None or not (self.folder / FEATURES).is_file():
            return None
        with (self.folder / FEATURES).open(encoding="utf-8-sig", errors="replace") as file:
            row = next(csv.DictReader(file), {})
        values = {name: _cell(text) for name, text in row.items() if name not in ABOUT_COLUMNS}
        return Features(values, dict(settings), list(self.notes))

    def _key_images(self) -> dict[str, str]:
        """There is no scan at hand, so they come from the report."""
        report = self.folder / REPORT
        section = report.is_file() and _KEY_IMAGES.search(report.read_text("utf-8", "replace"))
        return {caption: url for url, caption in _IMAGE.findall(section[0] if section else "")}

    @cached_property
    def _masks(self) -> dict[str, LabelMap]:
        masks, paths = {}, self._mask_paths()
        for name, mask in zip(paths, in_threads(read_mask, paths.values()), strict=True):
            masks[name] = replace(
                mask,
                labels=read_only(mask.labels),
                names=STRUCTURES[name].names,
                made_by="user" if name in self.edited else self.document.provenance.masks[name],
            )
        return masks

    def _mask_paths(self) -> dict[str, Path]:
        paths = {name: self.folder / structure.file_name for name, structure in STRUCTURES.items()}
        return {n: p for n, p in paths.items() if p.name in self.document.files and p.is_file()}


def read_result(folder: str | os.PathLike[str]) -> StoredResult:
    """A stored result of this or any earlier release, with the attributes of a fresh one.

    Args:
        folder: The folder that `write_result` wrote, or its result.json, which alone is needed.

    >>> import pneumoct
    >>> from pneumoct.demo.simulation import small_sample
    >>> fresh = pneumoct.analyze_scan(small_sample(), "out")
    >>> pneumoct.read_result("out").lobes == fresh.lobes
    True
    """
    path = (
        Path(folder)
        if Path(folder).is_file() or Path(folder).name == RESULT
        else Path(folder) / RESULT
    )
    finish_saving(path.parent)
    with stored_json(path, FORMAT, FORMAT_VERSION, "the result of a scan") as stored:
        current = from_format_1(stored) if stored["format_version"] == 1 else stored
        return StoredResult(ResultDocument.model_validate(current), path.parent.absolute())


@contextmanager
def locked(folder: Path) -> Iterator[None]:
    """Keep other threads and processes from changing the result. One thread may nest this."""
    with ExitStack() as held:
        try:
            (folder / REVIEW).mkdir(exist_ok=True)
            held.enter_context(FileLock(folder.resolve() / REVIEW / "lock", is_singleton=True))
        except OSError as error:
            raise OutputError(
                f"{folder} cannot be changed: {error.strerror}. Work on a copy of it."
            ) from error
        yield


def finish_saving(folder: Path) -> None:
    """Wait for a save that is exchanging the files, or complete one that was killed at that."""
    if not (folder / RESULT).exists() and (folder / REVIEW).is_dir():
        with locked(folder):
            OutputFolder(folder, RESULT, ()).finish_interrupted()


def file_stamps(paths: Iterable[Path]) -> str:
    """Changes whenever one of the files does. Some file systems keep times to a second or two."""
    stamps = []
    for path in paths:
        with suppress(FileNotFoundError):
            stat = path.stat()
            stamps.append((path.name, stat.st_ino, stat.st_size, stat.st_mtime_ns))
    return str(stamps)


def _cell(text: str) -> float | str | None:
    with suppress(ValueError, TypeError):
        return float(text)
    return text or None
