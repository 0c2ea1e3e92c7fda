"""What a manifest's scans and pictures give a model, computed once and cached."""

from __future__ import annotations

from collections.abc import Iterable
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

import numpy as np

from pneumoct.analysis import Analysis, analyze
from pneumoct.analysis.measurements import measurements
from pneumoct.classify.signatures import image_signature
from pneumoct.io.cache import cached
from pneumoct.io.reading import files_of, read_ct
from pneumoct.notes import Note
from pneumoct.radiomics.scans.regions import demographics
from pneumoct.radiomics.settings import Settings
from pneumoct.segment.models import shipped_digests
from pneumoct.volume.images import CTVolume


@dataclass(frozen=True)
class CaseFiles:
    """One row's scan or pictures, with the user's masks by the keywords of `analyze`.

    `blank_masks` names the structures that the manifest states to be absent, and `removed` the
    lungs or lobes that a surgeon took.
    """

    path: Path
    masks: dict[str, Any]
    series: str | None
    blank_masks: tuple[str, ...] = ()
    removed: str = ""

    def analysed(self, ct: CTVolume, radiomics: Settings | None = None) -> Analysis:
        masks: dict[str, Any] = self.masks | {
            name: ct.to_input_grid(np.zeros(ct.hu.shape, np.uint8)) for name in self.blank_masks
        }
        return analyze(ct, **masks, removed=self.removed, radiomics=radiomics or False)

    def state(self) -> list[object]:
        """Changes whenever the input or the shipped networks do, without reading them."""
        files = [
            (role, str(file.resolve()), (stat := file.stat()).st_size, stat.st_mtime_ns)
            for role, path in {"path": self.path, **self.masks}.items()
            for file in files_of(path)
        ]
        return [shipped_digests(), self.series, files, self.blank_masks, self.removed]


@dataclass(frozen=True)
class ScanFeatures:
    """A scan's features, with what the duplicate check and the shortcut audit need."""

    values: dict[str, float | str | None]
    codes: list[str]
    header: dict[str, str | None]
    trivial: dict[str, float]
    signature: list[float]
    measurements: dict[str, Any] = field(default_factory=dict)

    @classmethod
    def of(
        cls, ct: CTVolume, values: dict[str, float | str | None], notes: Iterable[Note]
    ) -> ScanFeatures:
        header = {"scanner": ct.acquisition.scanner, "kernel": ct.acquisition.kernel}
        codes = [note.code.value for note in notes]
        return cls(values, codes, header, _trivial_statistics(ct), image_signature(ct.hu).tolist())


def scan_features(case: CaseFiles, settings: Settings | None, cache: Path | None) -> ScanFeatures:
    """Without `settings`, the scan is only measured."""
    key = ["measured", settings and settings.to_dict(), case.state()]
    return cached(cache, key, lambda: _extract(case, settings))


def _extract(case: CaseFiles, settings: Settings | None) -> ScanFeatures:
    ct = read_ct(case.path, series=case.series)
    result = case.analysed(ct, settings)
    if settings:
        features = result.whole_lung_features()
        found = ScanFeatures.of(ct, dict(features), features.notes)
    else:
        found = ScanFeatures.of(ct, demographics(ct), result.notes)
    return replace(found, measurements=dict(measurements(result.document)))


def _trivial_statistics(ct: CTVolume) -> dict[str, float]:
    """What can be told without looking at the patient."""
    top_rows = ct.hu[::4, : max(2, ct.hu.shape[1] // 40)]
    air = top_rows[top_rows < -800] if (top_rows < -800).any() else top_rows
    return {
        "slices": len(ct.hu),
        "rows": ct.hu.shape[1],
        "columns": ct.hu.shape[2],
        "slice spacing": ct.geometry.spacing_mm[0],
        "pixel size": ct.geometry.spacing_mm[2],
        "brightness outside the body": float(np.mean(air, dtype=float)),
        "noise outside the body": float(np.std(air, dtype=float)),
    }
