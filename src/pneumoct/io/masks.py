"""Reading masks as other tools save them, and picking the segments that a user names."""

import os
from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import replace
from pathlib import Path
from typing import TypeAlias

import numpy as np

from pneumoct.errors import InputError
from pneumoct.io.dicom.files import is_clutter
from pneumoct.io.naming import shown, split_selection
from pneumoct.io.segment_names import OTHER, meaning_of, tree_meaning_of
from pneumoct.io.segments import (
    MaskLayer,
    Segment,
    in_layers,
    labels_present,
    listed_segments,
    planes_of,
)
from pneumoct.io.stored import StoredVolume, printable
from pneumoct.io.volume_files import VolumeSource, existing, is_volume_file, open_volume
from pneumoct.volume.geometry import Array, Geometry
from pneumoct.volume.images import HIGHEST_LABEL, CTVolume, LabelMap

MaskSource: TypeAlias = VolumeSource | LabelMap

# Writers that scale labels to fill an integer type leave them slightly off.
_ROUNDING = 0.02
_LISTED_VALUES = 6


def read_mask_layers(
    source: MaskSource, ct: CTVolume | None = None, *, trees: bool = False
) -> list[MaskLayer]:
    """Read a mask as one label map for each layer of segments that do not overlap.

    Args:
        source: A NIfTI, NRRD or MetaImage file, 3D Slicer's .seg.nrrd, a folder with a binary file
            for each structure (as TotalSegmentator writes), a DICOM SEG or RTSTRUCT, a SimpleITK
            or nibabel image, or a `LabelMap`. A path may end in the names or numbers of the
            segments to read, as "plan.dcm#GTV-1,GTV-2" does, and say what they are, as
            "mask.nii#2=effusion" does.
        ct: The scan that the mask was drawn on. An RTSTRUCT is filled in on its grid, and a DICOM
            mask of another scan is refused.
        trees: Of a folder, read the airways and vessels, and not the lungs, lesions and pleura.

    >>> from pneumoct.demo.simulation import SAMPLE_LOBES
    >>> [int(layer.labels.max()) for layer in read_mask_layers(SAMPLE_LOBES)]
    [5]
    >>> read_mask_layers(f"{SAMPLE_LOBES}#1=left lung,2=left lung")[0].names
    {1: 'left lung', 2: 'left lung'}
    """
    if isinstance(source, LabelMap):
        return [MaskLayer.of(source)]
    if not isinstance(source, str | os.PathLike):
        return _read_volume(open_volume(source), ct)
    path, selection = split_selection(source)
    if (path := _only_file(existing(path))).is_dir():
        layers = _read_folder(path, selection, trees=trees)
    elif is_volume_file(path):
        layers = _read_volume(open_volume(path), ct)
    else:
        from pneumoct.io.dicom.masks import read_dicom_mask

        layers = read_dicom_mask(path, ct)
    return _selected(layers, selection, shown(path.name, "The mask")) if selection else layers


def source_uids(source: MaskSource) -> set[str]:
    """The UIDs of the series and images that a DICOM mask was drawn on. Other masks have none."""
    if isinstance(source, str | os.PathLike):
        path = _only_file(split_selection(source)[0])
        if path.is_file() and not is_volume_file(path):
            from pneumoct.io.dicom.masks import referenced_uids

            return referenced_uids(path)
    return set()


def _only_file(path: Path) -> Path:
    """Archives hand out a SEG or RTSTRUCT in a folder of its own. Other paths stay as they are."""
    files = _files_in(path) if path.is_dir() else []
    return files[0] if len(files) == 1 and not is_volume_file(files[0]) else path


def merged(layers: Sequence[MaskLayer]) -> MaskLayer:
    """One label map. Where layers share a label, the segments are numbered anew, from 1."""
    if len(layers) == 1:
        return layers[0]
    named = [(layer, label, name) for layer in layers for label, name in layer.names.items()]
    distinct = len({label for _, label, _ in named}) == len(named)
    segments = (
        Segment(
            label if distinct else number,
            name,
            planes_of(layer.labels == label),
            layer.types.get(label, ()),
            layer.notes.get(label, ()),
        )
        for number, (layer, label, name) in enumerate(named, 1)
    )
    whole, *others = in_layers(segments, layers[0].geometry, "The mask")
    if others:
        overlapping = listed_segments([(layer, n) for layer in others for n in layer.names])
        raise InputError(
            f"The mask has segments that overlap others ({overlapping}), so it is no single label "
            "map. Name those that are needed after its path, as in FILE#1,2."
        )
    return replace(whole, is_numbered=layers[0].is_numbered)


def _selected(layers: list[MaskLayer], selection: str, source: str) -> list[MaskLayer]:
    """Only the segments that `selection` names, under the names that it gives them."""
    segments = [
        (layer, label)
        for layer in layers
        for label in {*layer.names, *(labels_present(layer.labels) if layer.is_numbered else ())}
    ]

    def called(name: str) -> list[tuple[MaskLayer, int]]:
        wanted = name.strip().casefold()
        return [(layer, n) for layer, n in segments if layer.names.get(n, "").casefold() == wanted]

    meanings: dict[MaskLayer, dict[int, str]] = {}
    # A name may itself hold a comma or an equals sign.
    is_one = called(selection) or called(selection.rpartition("=")[0] or selection)
    for entry in [selection] if is_one else filter(str.strip, selection.split(",")):
        name, meaning = (entry, "") if called(entry) or "=" not in entry else entry.rsplit("=", 1)
        by_number = [(layer, label) for layer, label in segments if str(label) == name.strip()]
        if not (name.strip() and called(name)) and len(by_number) != 1:
            raise InputError(
                f"{source} has {'several segments' if by_number else 'no segment'} "
                f"{shown(repr(name), 'of that name')}. It has {listed_segments(segments)}."
            )
        if meaning and meaning_of(meaning) in (None, OTHER) and not tree_meaning_of(meaning):
            raise InputError(
                f"After '=' must stand what the segment is, not {meaning!r}: a lung, a lobe, "
                "lesion, ground glass, consolidation, effusion, pneumothorax, airway or vessel."
            )
        for layer, label in called(name) or by_number:
            meanings.setdefault(layer, {})[label] = meaning.strip()
    if not meanings:
        raise InputError(f"Name a segment of {source} after '#': {listed_segments(segments)}.")
    return [_with_only(layer, meanings[layer]) for layer in layers if layer in meanings]


def _with_only(layer: MaskLayer, meanings: dict[int, str]) -> MaskLayer:
    kept = np.zeros(HIGHEST_LABEL + 1, layer.labels.dtype)
    kept[list(meanings)] = list(meanings)
    names = {label: meaning or layer.names.get(label, "") for label, meaning in meanings.items()}
    chosen = frozenset(label for label, meaning in meanings.items() if not meaning)
    return replace(
        layer,
        labels=np.stack([kept[plane] for plane in layer.labels]),
        names=names,
        types={label: layer.types.get(label, ()) for label in chosen},
        chosen=chosen,
    )


def _read_volume(stored: StoredVolume, ct: CTVolume | None = None) -> list[MaskLayer]:
    if ct and stored.geometry.shape == (1, 1, 1):
        # This is how Slicer saves segments that are all empty.
        grid = ct.input_grid.header
        return [MaskLayer(np.zeros(grid.shape, np.uint8), grid, names=stored.layers[0])]
    labels = _whole_labels(stored)
    return [
        MaskLayer(
            layer,
            stored.geometry,
            oriented=stored.unoriented is None,
            names={label: printable(name) for label, name in names.items()},
        )
        for layer, names in zip(
            _binary_labels(stored) if labels is None else labels, stored.layers, strict=True
        )
    ]


def _whole_labels(stored: StoredVolume) -> Array | None:
    """By layer. None unless the values are labels."""
    labels = np.empty((len(stored.layers), *stored.geometry.shape), np.uint8)
    varies = False
    for index, plane in enumerate(stored.planes()):
        whole = plane
        if plane.dtype.kind == "f":
            whole, varies = np.rint(plane), varies or bool(np.ptp(plane))
            if not (np.abs(plane - whole) < _ROUNDING).all():
                return None
        if whole.min() < 0 or whole.max() > HIGHEST_LABEL:
            return None
        if whole.max() > 255:
            labels = labels.astype(np.uint16, copy=False)
        labels[:, index] = np.moveaxis(np.atleast_3d(whole), -1, 0)
    return None if varies and not labels.max() else labels


def _binary_labels(stored: StoredVolume) -> Array:
    """A mask of 0 and one other value, such as the 1/255 that a picture library makes of 1."""
    labels = np.empty((len(stored.layers), *stored.geometry.shape), np.uint8)
    values = np.zeros(1)
    for index, plane in enumerate(stored.planes()):
        values = np.union1d(values, plane[plane != 0])
        if len(values) > 2 or not np.isfinite(values).all():
            some = ", ".join(f"{value:.3g}" for value in values[:_LISTED_VALUES])
            raise InputError(
                f"{stored.name} is not a label map: it holds values such as {some}. It must hold "
                f"whole numbers from 0 to {HIGHEST_LABEL}, or 0 and one other value."
            )
        labels[:, index] = np.moveaxis(np.atleast_3d(plane != 0), -1, 0)
    return labels


def _files_in(folder: Path) -> list[Path]:
    return sorted(path for path in folder.iterdir() if path.is_file() and not is_clutter(path.name))


def _read_folder(folder: Path, selection: str, *, trees: bool) -> list[MaskLayer]:
    """TotalSegmentator writes over a hundred files, so those of other organs are not opened."""
    volumes: list[tuple[str, StoredVolume]] = []
    wanted = {entry.split("=")[0].strip().casefold() for entry in selection.split(",")}
    for path in filter(is_volume_file, _files_in(folder)):
        name = printable(path.name.split(".")[0])
        meaning = meaning_of(name)
        is_ours = tree_meaning_of(name) if trees else meaning not in (None, OTHER)
        if name.casefold() in wanted or is_ours:
            volumes.append((name, open_volume(path)))
        elif meaning is None and not selection:
            # The scan itself may lie here. Any binary mask is a segment, if an unknown one.
            with suppress(InputError):
                _binary_planes(stored := open_volume(path))
                volumes.append((name, stored))
    source = shown(folder.name, "The folder")
    if not volumes:
        named = (
            "the airways or the vessels, such as lung_vessels.nii.gz"
            if trees
            else "a lung, a lobe, an opacity or the pleura, such as lung_upper_lobe_left.nii.gz"
        )
        raise InputError(
            f"{source} holds no mask file that is named after {named}. Give the mask's file itself."
        )
    geometry = volumes[0][1].geometry
    return in_layers(_folder_segments(volumes, geometry), geometry, source)


def _folder_segments(volumes: list[tuple[str, StoredVolume]], grid: Geometry) -> Iterator[Segment]:
    for label, (name, stored) in enumerate(volumes, 1):
        if stored.unoriented or not stored.geometry.matches(grid):
            raise InputError(
                f"The files of a folder of masks must lie on one grid, but {stored.name} does not: "
                f"{stored.unoriented or f'it has {stored.geometry}, and the first {grid}'}."
            )
        yield Segment(label, name, _binary_planes(stored))


def _binary_planes(stored: StoredVolume) -> dict[int, Array]:
    mask, *others = _read_volume(stored)
    planes, value = planes_of(mask.labels), mask.labels.max()
    if others or any(((plane > 0) & (plane < value)).any() for plane in planes.values()):
        raise InputError(
            f"{stored.name} holds several labels, but in a folder of masks each file is one "
            "structure. Give that file itself."
        )
    return {index: plane > 0 for index, plane in planes.items()}
