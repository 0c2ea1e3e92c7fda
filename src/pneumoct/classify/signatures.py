"""Finding the same case twice, also after it was saved again, rounded or resized.

A signature is a fixed random projection. It keeps distances, but is too short to invert.
"""

from __future__ import annotations

import base64
from collections.abc import Sequence

import numpy as np

from pneumoct.models.document import Document
from pneumoct.volume.geometry import Array
from pneumoct.volume.resample import average_slices, resize_planes

_LONGEST_SIGNATURE = 64
# Duplicates lie closer than these, and far closer than the cohort's cases usually do.
_LARGEST_RADIUS = {"image": 0.12, "features": 0.01}
_USUAL_DISTANCE_SHARE = 0.3
# With fewer, two patients can agree by chance.
MINIMUM_FEATURES = 8

_THUMBNAIL = (10, 24, 24)
_BLOCK = 512


def image_signature(hu: Array) -> Array:
    thumbnail = (
        average_slices(resize_planes(hu, _THUMBNAIL[1:]), _THUMBNAIL[0]).ravel().astype(float)
    )
    return feature_signatures(((thumbnail - thumbnail.mean()) / (thumbnail.std() or 1))[None])[0]


def signature_text(hu: Array) -> str:
    """An image's signature as a table's cell. The letter keeps it from looking like a formula."""
    return "s" + base64.b64encode(image_signature(hu).astype("<f4").tobytes()).decode()


def signatures_from_texts(texts: Sequence[str]) -> Array | None:
    """None unless every cell is whole."""
    try:
        rows = np.array([np.frombuffer(base64.b64decode(text[1:]), "<f4") for text in texts])
    except ValueError:
        return None
    return rows if rows.shape[1] == _LONGEST_SIGNATURE and np.isfinite(rows).all() else None


def feature_signatures(scaled: Array) -> Array:
    """Their distances estimate the root mean square difference between rows."""
    # RandomState's streams are frozen, so stored signatures stay comparable.
    length = min(_LONGEST_SIGNATURE, max(MINIMUM_FEATURES // 2, scaled.shape[1] // 3))
    projection = np.random.RandomState(0).standard_normal((scaled.shape[1], length))
    return (scaled @ projection / np.sqrt(projection.size)).astype(np.float32)


class Signatures(Document):
    """Rows of `length` little-endian numbers, in base64. A case within `radius` is a duplicate."""

    radius: float
    length: int
    float32: str

    @classmethod
    def of(cls, rows: Array, kind: str) -> Signatures:
        # Sorted, so that a row's place says nothing about whose it is.
        encoded = base64.b64encode(rows[np.lexsort(rows.T)].astype("<f4").tobytes()).decode()
        return cls(radius=duplicate_radius(rows, kind), length=rows.shape[1], float32=encoded)

    @property
    def rows(self) -> Array:
        return np.frombuffer(base64.b64decode(self.float32), "<f4").reshape(-1, self.length)


def duplicate_radius(rows: Array, kind: str) -> float:
    """The distance within which two of a cohort's signatures are of one case."""
    from scipy.spatial.distance import cdist

    # The second neighbour, since the first may itself be a duplicate.
    rank = min(2, len(rows) - 1)
    usual = np.median(np.partition(cdist(rows[:_BLOCK], rows), rank, axis=1)[:, rank])
    return float(min(_LARGEST_RADIUS[kind], _USUAL_DISTANCE_SHARE * usual) + 1e-5)
