"""Keeping libraries from importing what pneumoct does not use of them."""

import sys
from traceback import walk_stack

# Each is imported by that module only to see whether it is there. Together they take a third of a
# second: for Numba's `convolve`, and for nibabel's DICOM extensions and Matlab files.
_PROBED_BY = {
    "scipy.linalg": "numba.np.arraymath",
    "pydicom": "nibabel.nifti1",
    "scipy": "nibabel.spm99analyze",
}


class _ProbeRefuser:
    @staticmethod
    def find_spec(name: str, *_: object) -> None:
        if name in _PROBED_BY and any(
            frame.f_code.co_name == "<module>"
            and frame.f_globals.get("__name__") == _PROBED_BY[name]
            for frame, _ in walk_stack(sys._getframe())
        ):
            raise ModuleNotFoundError(name=name)


def skip_optional_imports() -> None:
    """For a process of our own. Any other import of these modules works as ever."""
    sys.meta_path.insert(0, _ProbeRefuser)
