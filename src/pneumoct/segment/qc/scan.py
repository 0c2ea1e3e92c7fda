"""Reasons to refuse a scan."""

import numpy as np

from pneumoct.errors import InputError, NoLungsError
from pneumoct.segment.qc.signs import Signs
from pneumoct.volume.anatomy import MINIMUM_LUNG_ML
from pneumoct.volume.geometry import Array, Geometry
from pneumoct.volume.images import CTVolume

# Interpolation may stand in for this much missing lung in a row, or for one slice if thicker.
MAXIMUM_MISSING_MM = 10.0
MAXIMUM_UNKNOWN_SHARE = 0.005

# Even in the worst distress the lungs hold more air than this, and a head or a belly does not.
MINIMUM_AERATED_ML = 20.0
_ANY_AIR_BELOW_HU = -200
# On real scans (recipes/survey.py) the soft wall's share is 0.82 or more.
_MINIMUM_SOFT_WALL = 0.6
# A scan is masked if one value fills this much of it, and it has far less tissue than lung.
_FILLED_SHARE, _LEAST_TISSUE_RATIO = 0.4, 0.3


def require_air_and_tissue(ct: CTVolume) -> None:
    """Without both there is no lung to see, whatever a network would make of it."""
    sample = ct.hu[:: max(1, len(ct.hu) // 32), ::3, ::3]
    found = f"values run from {float(sample.min()):g} to {float(sample.max()):g}"
    if np.mean(sample < -700) < 0.002:
        raise NoLungsError(
            f"No lungs found: nothing in the scan has the density of air ({found}). It may be MR, "
            "clipped to a soft-tissue window, or not in Hounsfield units (see `hu_offset` and "
            "`window`)."
        )
    if np.mean(np.abs(sample) < 300) < 0.01:
        raise NoLungsError(
            f"No lungs found: nothing in the scan has the density of soft tissue ({found}). It may "
            "be empty, masked, or not in Hounsfield units (see `hu_offset` and `window`)."
        )


def masking_fill_hu(ct: CTVolume) -> float | None:
    """If the scan was multiplied by its lung mask, the value that lies around the lungs."""
    sample = ct.hu[:: max(1, len(ct.hu) // 32), ::4, ::4]
    # Floats sort five times as fast as int16.
    values, counts = np.unique(sample.astype(np.float32), return_counts=True)
    fill, share = values[counts.argmax()], counts.max() / sample.size
    rest = sample[sample != fill]
    tissue = np.count_nonzero(np.abs(rest) < 200)
    lung = np.count_nonzero((rest > -950) & (rest < -400))
    boneless = fill > -700 and np.count_nonzero(rest > 250) < 0.001 * rest.size
    masked = share > _FILLED_SHARE and lung and (tissue < _LEAST_TISSUE_RATIO * lung or boneless)
    return float(fill) if masked else None


def require_unmasked(fill_hu: float | None) -> None:
    """The networks tell lung from what is not by the chest wall, which a masked scan has lost."""
    if fill_hu is not None:
        raise InputError(
            f"The scan seems to have been masked to its lungs: around them it is exactly "
            f"{fill_hu:g} HU, with no chest wall. Give the original scan, and the mask as `lungs`."
        )


def require_lungs(hu: Array, lungs: Array, geometry: Geometry) -> None:
    """Refuse what the networks found if it is too little, or lies in no chest."""
    sample = np.s_[:, ::4, ::4]
    found_hu = hu[sample][lungs[sample] > 0]
    voxel_ml = 16 * geometry.voxel_ml
    if (
        len(found_hu) * voxel_ml < MINIMUM_LUNG_ML
        or np.count_nonzero(found_hu < _ANY_AIR_BELOW_HU) * voxel_ml < MINIMUM_AERATED_ML
        or Signs.of(hu, lungs, geometry.spacing_mm).soft_wall_share < _MINIMUM_SOFT_WALL
    ):
        raise NoLungsError(
            "No lungs found. Check that this is a CT of the chest; `inspect` lists the series."
        )


def require_real_voxels(ct: CTVolume, mask: Array) -> None:
    """Refuse if what is to be measured was made up to fill a hole in the input."""
    if ct.bridged_mm is not None:
        gap_mm = float(np.max(ct.bridged_mm, where=mask > 0, initial=0))
        step_mm = float(ct.bridged_mm.min())
        if gap_mm - step_mm > 1.05 * max(MAXIMUM_MISSING_MM, step_mm):
            raise InputError(
                f"Slices are missing in the lungs: there is a gap of {gap_mm:.0f} mm, and at most "
                f"{MAXIMUM_MISSING_MM:g} mm are interpolated. Export the whole series again."
            )
    if ct.unknown is not None:
        share = np.count_nonzero(mask[ct.unknown]) / np.count_nonzero(mask)
        if share > MAXIMUM_UNKNOWN_SHARE:
            raise InputError(f"{share:.1%} of the voxels to be measured hold no number (NaN).")
