"""The rows of a manifest of labelled scans, split into folds by patient."""

from __future__ import annotations

import hashlib
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from pneumoct.errors import InputError
from pneumoct.io.masks import read_mask_layers
from pneumoct.io.reading import read_ct, read_mask
from pneumoct.io.table import NONE, SYNONYMS, Table, read_table
from pneumoct.segment.user_masks.given import given_mask
from pneumoct.segment.user_masks.numbering import as_lobes, is_plain_lung
from pneumoct.volume.anatomy import Lesion, Pleura
from pneumoct.volume.geometry import Array, Geometry, reorient
from pneumoct.volume.images import CTVolume
from pneumoct.volume.structures import LESIONS, LUNGS, PLEURA, Structure

DEFAULT_FOLDS = 4


@dataclass(frozen=True)
class LabelledCase:
    """One row. A case without a fold is only ever trained on."""

    name: str
    patient: str
    source: str
    fold: int | None
    weight: float
    ct: Path | None
    lung: Path | None
    lesion: Path | None
    lesion_free: bool
    lobes: Path | None
    pleura: Path | None
    pleura_free: bool
    airways: Path | None = None

    @property
    def has_masks(self) -> bool:
        return bool(self.lung or self.lesion or self.pleura or self.lesion_free or self.pleura_free)

    def read_scan(self) -> CTVolume:
        assert self.ct
        return read_ct(self.ct, masks=filter(None, (self.lung, self.lesion, self.pleura)))

    def masks_on(self, ct: CTVolume) -> tuple[Array | None, ...]:
        """Binary lung, lesion, effusion and pneumothorax, each None where it is not labelled."""
        lungs = self._labels(LUNGS, self.lung, False, ct)
        lesions = self._labels(LESIONS, self.lesion, self.lesion_free, ct)
        pleura = self._labels(PLEURA, self.pleura, self.pleura_free, ct)
        kinds = (None if pleura is None else pleura == kind for kind in Pleura)
        return *(None if mask is None else mask > 0 for mask in (lungs, lesions)), *kinds

    def _labels(
        self, structure: Structure, path: Path | None, absent: bool, ct: CTVolume
    ) -> Array | None:
        if path is None:
            return np.zeros(ct.hu.shape, np.uint8) if absent else None
        try:
            labels = given_mask(structure, read_mask_layers(path, ct), ct).labels
            has_kinds = structure is LESIONS and labels.max() == Lesion.CONSOLIDATION
            if has_kinds and is_plain_lung(labels == Lesion.GROUND_GLASS, ct):
                raise InputError(
                    "The lesion mask's label 1 lies on plain lung. If 1 is lung and 2 is lesion, "
                    "name the label after the mask's path, as in FILE#2."
                )
            return labels
        except InputError as error:
            raise type(error)(f"{self.name}: {error}") from error

    def lobe_labels(self) -> tuple[Array, Geometry]:
        """The lobes in the canonical orientation."""
        assert self.lobes
        mask = read_mask(self.lobes)
        if not mask.oriented:
            raise InputError(f"{self.name}: the lobe mask's header gives no orientation.")
        geometry = mask.geometry.to_canonical()
        labels = np.ascontiguousarray(reorient(mask.labels, mask.geometry, geometry))
        return as_lobes(labels, f"{self.name}: the lobe mask"), geometry


def read_cases(manifest: Path, *, needs: str) -> list[LabelledCase]:
    """The cases of a manifest in which every row has a patient and a path under `needs`."""
    needs = SYNONYMS.get(needs, needs)
    table = read_table(manifest, ("patient", needs))
    table.texts(needs, required=True)
    patients = [name.casefold() for name in table.texts("patient", required=True)]
    folds = _folds(table, patients)
    paths = {name: table.paths(name) for name in ("path", "lungs", "lobes", "airways")}
    lesions, pleura = (table.paths(name, keyword=NONE) for name in ("lesions", "pleura"))
    weights = np.nan_to_num(table.numbers("weight"), nan=1.0)
    owners: dict[Path, str] = {}
    for row, path in enumerate(paths[needs]):
        if path is None:
            raise table.error(row, f"the '{needs}' cell names no file.")
        if weights[row] <= 0:
            raise table.error(row, "a weight must be above 0.")
        if owners.setdefault(path.resolve(), patients[row]) != patients[row]:
            raise table.error(row, f"{path.name} is listed under two patients.")
    names, sources, lesion_cells, pleura_cells = map(
        table.texts, ("case", "source", "lesions", "pleura")
    )
    return [
        LabelledCase(
            name=names[row] or f"line {table.lines[row]}",
            patient=patients[row],
            source=sources[row] or "all",
            fold=folds[row],
            weight=float(weights[row]),
            ct=paths["path"][row],
            lung=paths["lungs"][row],
            lesion=lesions[row],
            lesion_free=lesion_cells[row].casefold() == NONE,
            lobes=paths["lobes"][row],
            pleura=pleura[row],
            pleura_free=pleura_cells[row].casefold() == NONE,
            airways=paths["airways"][row],
        )
        for row in range(len(table))
    ]


def split(cases: list[LabelledCase], fold: int) -> tuple[list[LabelledCase], list[LabelledCase]]:
    """The cases outside a fold, and those in it."""
    inside = [case for case in cases if case.fold == fold]
    if not inside:
        present = sorted({case.fold for case in cases if case.fold is not None})
        raise InputError(f"No case is in fold {fold}. The manifest's folds are {present}.")
    return [case for case in cases if case.fold != fold], inside


def _folds(table: Table, patients: list[str]) -> list[int | None]:
    if "fold" not in table.headings:
        shuffled = sorted(set(patients), key=lambda name: hashlib.sha256(name.encode()).digest())
        dealt = {name: index % DEFAULT_FOLDS for index, name in enumerate(shuffled)}
        return [dealt[name] for name in patients]
    folds: list[int | None] = []
    by_patient: dict[str, int | None] = {}
    for row, number in enumerate(table.numbers("fold")):
        if number % 1 > 0:
            raise table.error(row, f"the fold must be a whole number, not {number:g}.")
        folds.append(None if np.isnan(number) else int(number))
        if by_patient.setdefault(patients[row], folds[row]) != folds[row]:
            raise table.error(row, "this patient is in another fold too. Give each patient one.")
    return folds
