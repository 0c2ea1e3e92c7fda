"""Lungs and lesions in pictures, which have neither HU, nor a scale, nor true neighbours."""

import cv2
import numpy as np

from pneumoct.errors import NoLungsError
from pneumoct.io.pictures import content_box
from pneumoct.segment.slice_channels import LESION, LUNG
from pneumoct.segment.slices import Predictor, predict_logits
from pneumoct.volume.components import labelled, without_holes
from pneumoct.volume.geometry import Array, bounding_box
from pneumoct.volume.images import AIR_HU
from pneumoct.volume.resample import resize_planes

TISSUE_HU = 20.0
# A chest that fills a picture of this size has about the network's pixel of 1.5 mm.
WORKING_PIXELS = 208
_SMALLEST_PIECE_SHARE, _SMALLEST_AT_FRAME_SHARE = 0.001, 0.04
_AERATED_BELOW_HU, _BONE_SHOWS_FROM_HU = -150, 110
_BRIDGE, _REACH = (cv2.getStructuringElement(cv2.MORPH_ELLIPSE, (n, n)) for n in (31, 7))
_PLATEAU_SHARE = 0.015
_LEAST_CONTRAST = 20
_FRAME_SHARE, _SMALL_CHEST_SHARE = 0.08, 0.75


def grey_anchors(grey: Array) -> tuple[float, float]:
    """The greys of air and of soft tissue, which give away the window."""
    levels = np.rint(grey).astype(np.uint8)
    levels = levels[:, *content_box(levels.max(axis=0))]
    rows, columns = (size // 6 for size in levels.shape[1:])
    middle = levels[:, rows : -rows or None, columns : -columns or None].ravel()
    divide = cv2.threshold(middle[None], 0, 255, cv2.THRESH_OTSU)[0]
    tissue = float(np.median(middle[middle >= divide]))
    darkest = float(np.percentile(middle, 0.5))
    # Air around the body is one even grey, and no brighter than the darkest lung. Black is only
    # air if nothing else is: it also fills the corners outside the field of view.
    counts = np.convolve(np.bincount(levels.ravel(), minlength=256), np.ones(5), "same")
    counts[int(darkest) + 4 :] = 0
    if (around := counts[8:]).max() > _PLATEAU_SHARE * levels.size and around.argmax() > 0:
        air = 8.0 + int(around.argmax())
    else:
        air = max(0.0, darkest - 0.04 * (tissue - darkest))
    if tissue - air < _LEAST_CONTRAST:
        raise NoLungsError("No lungs found: the picture shows no air beside soft tissue.")
    return air, tissue


def is_inverted(grey: Array) -> bool:
    """Whether one picture's middle, where the mediastinum and the spine lie, is mostly dark."""
    small = cv2.resize(grey, (128, 128), interpolation=cv2.INTER_AREA).astype(np.uint8)
    # Edges show where the chest is and how large, whichever way round the greys are.
    edges = cv2.morphologyEx(small, cv2.MORPH_GRADIENT, np.ones((3, 3), np.uint8))
    rows, columns = np.nonzero(edges >= np.percentile(edges, 90))
    (top, bottom), (left, right) = (
        np.percentile(at, (5, 95)).astype(int) for at in (rows, columns)
    )
    chest = small[top : bottom + 1, left : right + 1]
    divide = cv2.threshold(chest, 0, 255, cv2.THRESH_OTSU)[0]
    middle, half_width = chest.shape[1] // 2, chest.shape[1] // 12 + 1
    strip = chest[len(chest) // 6 :, max(middle - half_width, 0) : middle + half_width]
    return bool(np.mean(strip > divide) < 0.5)


def estimated_hu(grey: Array) -> Array:
    air, tissue = grey_anchors(grey)
    return AIR_HU + (grey - np.float32(air)) * np.float32((TISSUE_HU - AIR_HU) / (tissue - air))


def find_in_picture(network: Predictor, hu: Array) -> tuple[Array, Array]:
    """The lungs of one picture and their lesions, as binary masks of its own shape."""
    lungs, lesions = _found_at(network, hu, WORKING_PIXELS / max(hu.shape))
    if lungs.any():
        # In a wide frame the chest is small, and is looked at again at its usual size.
        box = bounding_box(lungs[None], margin=round(_FRAME_SHARE * max(hu.shape)))[1:]
        if (side := max(hu[box].shape)) < _SMALL_CHEST_SHARE * max(hu.shape):
            lungs, lesions = np.zeros((2, *hu.shape), bool)
            side = max(side, max(hu.shape) // 2)
            lungs[box], lesions[box] = _found_at(network, hu[box], WORKING_PIXELS / side)
    return lungs, lesions


def find_picture_lungs(network: Predictor, hu: Array) -> Array:
    """Each picture is segmented by itself."""
    scale = WORKING_PIXELS / max(hu.shape[1:])
    return np.stack([_found_at(network, plane, scale)[0] for plane in hu])


def _found_at(network: Predictor, hu: Array, scale: float) -> tuple[Array, Array]:
    small = resize_planes(hu[None], tuple(max(2, round(side * scale)) for side in hu.shape))
    logits = predict_logits(network, small)[:, 0]
    found = tidied_lungs(logits[LUNG] > 0, small[0])
    lungs = cv2.resize(found.astype(np.float32), hu.shape[::-1]) > 0.5
    return lungs, lungs & (cv2.resize(logits[LESION], hu.shape[::-1]) > 0)


def tidied_lungs(found: Array, hu: Array) -> Array:
    aerated = _real_pieces(found & (hu < _AERATED_BELOW_HU)).view(np.uint8)
    if np.percentile(hu, 99) > _BONE_SHOWS_FROM_HU:
        pieces, _ = labelled(found)
        return without_holes(np.isin(pieces, pieces[aerated > 0]))
    # Where all tissue is one white, lung cannot be told from chest wall far from any air.
    reach = cv2.dilate(cv2.morphologyEx(aerated, cv2.MORPH_CLOSE, _BRIDGE, borderValue=0), _REACH)
    return without_holes(_real_pieces(found & ((reach | aerated) > 0)))


def _real_pieces(mask: Array) -> Array:
    """Without specks, and without the scraps of outside air that lie along the frame."""
    pieces, count = labelled(mask)
    least = np.full(count + 1, _SMALLEST_PIECE_SHARE)
    least[pieces[[0, 1, -2, -1]]] = least[pieces[:, [0, 1, -2, -1]]] = _SMALLEST_AT_FRAME_SHARE
    least[0] = np.inf
    return (np.bincount(pieces.ravel()) > least * mask.size)[pieces]
