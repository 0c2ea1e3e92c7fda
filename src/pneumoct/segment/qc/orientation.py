"""Whether the patient lies as the header says."""

from pneumoct.errors import InputError
from pneumoct.notes import Code, Note
from pneumoct.segment.pose import Pose
from pneumoct.segment.qc.signs import Signs
from pneumoct.volume.images import CTVolume

# On real scans (recipes/survey.py) taper is 0.12 or more, the spine's offset 0.10 or more, and
# the heart's -0.05 or more. A flip changes the sign.
_UPSIDE_DOWN_TAPER = -0.03
_BACK_TO_FRONT_OFFSET = -0.07
_MIRRORED_OFFSET = -0.08
# The letters of an axis code that each fault exchanges.
_LETTERS = {"upside down": "SI", "back to front": "AP"}


def pose_notes(ct: CTVolume, pose: Pose) -> list[Note]:
    """Refuse a header that the pose network contradicts."""
    if pose.crosswise and not ct.input_grid.confirmed:
        raise InputError(
            f"The orientation contradicts the anatomy. With the axes taken to point "
            f"{ct.input_grid.true.axis_codes}, the axial slices are coronal or sagittal. State "
            "the true one with `orientation`."
        )
    return _refuse(ct, {"upside down": pose.upside_down, "back to front": pose.back_to_front})


def outline_notes(ct: CTVolume, signs: Signs, *, whole: bool) -> list[Note]:
    """The same from a user's lung mask, for which no network runs. Only whole lungs taper."""
    faults = {
        "upside down": whole and signs.taper < _UPSIDE_DOWN_TAPER,
        "back to front": signs.spine_backward < _BACK_TO_FRONT_OFFSET,
    }
    return _refuse(ct, faults)


def heart_notes(signs: Signs) -> list[Note]:
    message = (
        "The heart seems to lie on the right. Unless the patient has dextrocardia or has "
        "lost volume on the right, the file is mirrored and the sides are swapped: see "
        "`orientation`."
    )
    mirrored = -1 < signs.heart_leftward < _MIRRORED_OFFSET
    return [Note(Code.HEART_ON_RIGHT, message)] if mirrored else []


def _refuse(ct: CTVolume, faults: dict[str, bool]) -> list[Note]:
    if not (found := [name for name, present in faults.items() if present]):
        return []
    codes = ct.input_grid.true.axis_codes
    problem = f"With the axes taken to point {codes}, the chest lies {' and '.join(found)}."
    if ct.input_grid.confirmed:
        return [
            Note(Code.ORIENTATION_DOUBTFUL, f"{problem} The user has confirmed this orientation.")
        ]
    for name in found:
        codes = codes.translate(str.maketrans(_LETTERS[name], _LETTERS[name][::-1]))
    mirror = codes.translate(str.maketrans("LR", "RL"))
    raise InputError(
        f"The orientation contradicts the anatomy. {problem} State the true one with "
        f"`orientation` {codes}, or `orientation` {mirror} if left and right are swapped too."
    )
