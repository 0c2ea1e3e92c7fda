"""The separate foci of opacity: how many there are, and the largest."""

from dataclasses import dataclass
from typing import Annotated

import cv2
import numpy as np
from pydantic import Field

from pneumoct.measure.severity import Percent
from pneumoct.volume.anatomy import Lesion, Lobe
from pneumoct.volume.geometry import Array, Box, Geometry
from pneumoct.volume.images import CTVolume

# A ball 6 mm across. Smaller specks count as opacity, but not as foci.
LEAST_FOCUS_ML = 0.1
LISTED_FOCI = 5
# A focus is said to lie in a lobe that holds this much of it. Less may be an error of the boundary.
_LEAST_LOBE_SHARE = 0.1
_CELLS = (len(Lobe) + 1, len(Lesion))


@dataclass(frozen=True)
class Focus:
    """One connected piece of opacity. `lobes` begins with the lobe that holds most of it.

    Its place is the innermost point of its largest section: `slice` is counted from the head,
    from 1; `voxel` indexes the input and the masks, fastest axis first; `position_mm` is LPS.
    """

    volume_ml: float
    consolidation_percent: Percent
    lobes: tuple[str, ...]
    slice: int
    voxel: Annotated[tuple[int, ...], Field(min_length=3, max_length=3)]
    position_mm: Annotated[tuple[float, ...], Field(min_length=3, max_length=3)]

    def index_in(self, ct: CTVolume) -> tuple[int, ...]:
        """The place as an index into `ct.hu`."""
        patient_mm = ct.input_grid.true.to_patient(np.array(self.voxel[::-1]))
        return _nearest_index(ct.geometry, patient_mm)


@dataclass(frozen=True)
class Foci:
    """How many foci hold 0.1 ml or more, and the five largest."""

    count: int
    largest: tuple[Focus, ...]


def measure_foci(ct: CTVolume, lobes: Array, lesions: Array, box: Box) -> Foci:
    """`box` holds the lungs. Slices are labelled one by one, which takes next to no memory."""
    sections = _Sections(lobes[box], lesions[box])
    focus_of, areas = (
        _joined(len(sections.counts), sections.links),
        sections.counts.sum(axis=(1, 2)),
    )
    volumes_ml = np.bincount(focus_of, areas) * ct.geometry.voxel_ml
    count = int(np.count_nonzero(volumes_ml >= LEAST_FOCUS_ML))
    largest = []
    for number in np.argsort(-volumes_ml, kind="stable")[: min(count, LISTED_FOCI)]:
        members = np.flatnonzero(focus_of == number)
        widest = members[areas[members] == areas[members].max()]
        point = sections.innermost_point(widest[len(widest) // 2])
        index = np.add(point, [side.start for side in box])
        largest.append(_focus(ct, sections.counts[members].sum(axis=0), index))
    return Foci(count, tuple(largest))


class _Sections:
    """The connected pieces of opacity in each slice, numbered through the whole scan.

    `counts` has the pixels of each by lobe and kind. `links` has two rows, whose columns pair
    the sections that overlap from one slice to the next.
    """

    def __init__(self, lobes: Array, lesions: Array) -> None:
        self._lesions, self._firsts = lesions, [0]
        counts, links = [np.zeros((0, *_CELLS), np.int32)], [np.zeros((2, 0), np.intp)]
        below = None
        for index, (lobe_plane, kinds) in enumerate(zip(lobes, lesions, strict=True)):
            count, labels = self._labelled(index)
            self._firsts.append(self._firsts[-1] + count)
            if count:
                pixels = np.flatnonzero(kinds > 0)
                section = labels.ravel()[pixels] - 1
                cells = (section * _CELLS[0] + lobe_plane.ravel()[pixels]) * _CELLS[1]
                cells += kinds.ravel()[pixels] - 1
                tally = np.bincount(cells, minlength=count * np.prod(_CELLS))
                counts.append(tally.reshape(count, *_CELLS).astype(np.int32))
                if below is not None:
                    pairs = _overlaps(below.ravel()[pixels] - 1, section)
                    links.append(pairs + np.array(self._firsts[-3:-1])[:, None])
            below = labels
        self.counts, self.links = np.concatenate(counts), np.concatenate(links, axis=1)

    def innermost_point(self, section: int) -> tuple[int, ...]:
        """The index of the section's pixel that lies farthest from its edge."""
        index = int(np.searchsorted(self._firsts, section, "right")) - 1
        inside = self._labelled(index)[1] == section - self._firsts[index] + 1
        depths = cv2.distanceTransform(np.pad(inside, 1).view(np.uint8), cv2.DIST_L2, 3)[1:-1, 1:-1]
        return index, *map(int, np.unravel_index(depths.argmax(), depths.shape))

    def _labelled(self, index: int) -> tuple[int, Array]:
        count, labels = cv2.connectedComponents(self._lesions[index], connectivity=8)
        return count - 1, labels


def _overlaps(below: Array, here: Array) -> Array:
    """The pairs of sections that share a pixel. A pair that repeats along a row is kept once."""
    new = np.ones(len(here), bool)
    new[1:] = (below[1:] != below[:-1]) | (here[1:] != here[:-1])
    kept = new & (below >= 0)
    return np.stack([below[kept], here[kept]])


def _joined(count: int, links: Array) -> Array:
    """For each section, the lowest section that a chain of links leads to."""
    lowest = np.arange(count)
    while (links := links[:, lowest[links[0]] != lowest[links[1]]]).size:
        ends = lowest[links]
        np.minimum.at(lowest, ends.max(axis=0), ends.min(axis=0))
        while (lowest != (followed := lowest[lowest])).any():
            lowest = followed
    return lowest


def _focus(ct: CTVolume, counts: Array, index: Array) -> Focus:
    by_lobe, total = counts.sum(axis=1), int(counts.sum())
    held = [lobe for lobe in Lobe if by_lobe[lobe] >= _LEAST_LOBE_SHARE * total]
    voxel = _nearest_index(ct.input_grid.true, ct.geometry.to_patient(index))
    return Focus(
        volume_ml=total * ct.geometry.voxel_ml,
        consolidation_percent=100 * int(counts[:, Lesion.CONSOLIDATION - 1].sum()) / total,
        lobes=tuple(lobe.key for lobe in sorted(held, key=lambda lobe: -by_lobe[lobe])),
        slice=len(ct.hu) - int(index[0]),
        voxel=voxel[::-1],
        position_mm=tuple(ct.input_grid.header.to_patient(np.array(voxel)).round(1).tolist()),
    )


def _nearest_index(grid: Geometry, patient_mm: Array) -> tuple[int, ...]:
    index = grid.to_index(patient_mm)
    return tuple(np.rint(index).astype(int).tolist())
