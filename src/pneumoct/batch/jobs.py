"""One case of a cohort: where its input is, and what is known about it."""

from __future__ import annotations

import json
from dataclasses import dataclass, field
from pathlib import Path

from pneumoct.batch.settings import CaseSettings
from pneumoct.classify.covariates import Value
from pneumoct.io.dicom.files import FileSet
from pneumoct.io.naming import split_selection
from pneumoct.io.output import text_sha256
from pneumoct.io.reading import files_of
from pneumoct.io.secrets import Secret
from pneumoct.results.scans import ScanLocation


@dataclass(frozen=True)
class Job:
    """`blank_masks` are the structures that the scan is known to lack, and `removed` the lungs or
    lobes that a surgeon has removed. `interrupted` is set if a node's transfer was broken off."""

    case: str
    scan: ScanLocation
    masks: dict[str, Path] = field(default_factory=dict)
    blank_masks: tuple[str, ...] = ()
    region_mask: Path | None = None
    removed: tuple[str, ...] = ()
    age_years: float | None = None
    sex: str | None = None
    covariates: dict[str, Value] = field(default_factory=dict)
    interrupted: bool = False

    @property
    def location(self) -> Path:
        return self.scan.path / self.scan.parts[0] if self.scan.parts else self.scan.path

    @property
    def mask_paths(self) -> list[Path]:
        return [*self.masks.values(), *filter(None, [self.region_mask])]

    @property
    def selections(self) -> list[str]:
        """The segments that the masks' paths name. Empty if none does."""
        named = [split_selection(path)[1] for path in self.mask_paths]
        return named if any(named) else []

    def scan_files(self) -> list[Path]:
        source = self.scan.source()
        if isinstance(source, FileSet):
            return [source.root / name for name in source.names]
        return files_of(source)

    def mask_files(self) -> list[Path]:
        return [file for mask in self.masks.values() for file in files_of(mask)]

    def region_files(self) -> list[Path]:
        return files_of(self.region_mask) if self.region_mask else []

    def files(self) -> list[Path]:
        return [*self.scan_files(), *self.mask_files(), *self.region_files()]

    def settings_key(self, settings: CaseSettings) -> str:
        stated = self.scan.series, self.age_years, self.sex, self.covariates, self.removed
        masks = [*self.masks, *self.selections]
        return key_of(settings.effects(), stated, masks, self.blank_masks, self.interrupted)

    def quick_key(self, settings: CaseSettings, secret: Secret) -> str:
        """Changes with the settings and with the files' times, sizes and paths."""
        states = [
            (str(file), (stat := file.stat()).st_size, stat.st_mtime_ns) for file in self.files()
        ]
        return secret.keyed(json.dumps([self.settings_key(settings), settings.keep_paths, states]))


def key_of(*parts: object) -> str:
    return text_sha256(json.dumps(parts))


def case_name(*origin: object) -> str:
    """Safe as a folder name. It confirms a guess of `origin`, so new cases give no path or id."""
    return f"case-{key_of(*origin)[:12]}"
