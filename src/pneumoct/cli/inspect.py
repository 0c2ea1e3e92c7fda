"""pneumoct inspect"""

from pathlib import Path

from pneumoct.cli import options
from pneumoct.cli.terminal import say, show_notes, show_table
from pneumoct.errors import InputError


def inspect(scan: options.Scan, series: options.Series = None) -> None:
    """List the series found, which one would be used, and why. Reads headers only."""
    from pneumoct.io.reading import is_volume_file, opened

    if scan.exists() and not is_volume_file(scan):
        _inspect_dicom(scan, series)
        return
    with opened(scan, series) as stored:
        say(f"One volume: {stored.geometry}")
        if stored.unoriented:
            raise InputError(f"It needs --orientation: {stored.unoriented}.")
        say("It would be used as it is. Volume files record no kernel or contrast.")


def _inspect_dicom(scan: Path, series: str | None) -> None:
    from pneumoct.io.dicom.choice import choose
    from pneumoct.io.dicom.files import open_files
    from pneumoct.io.dicom.series import find_stacks, plan_volume

    with open_files(scan) as files:
        found, stacks = find_stacks(files, scan)
        rows = []
        for stack in stacks:
            facts, first = stack.acquisition, stack.first
            spacing = (*(first.spacing_mm or ())[::-1], stack.step_mm)
            rows.append(
                (
                    stack.key,
                    f"{stack.patient}/{stack.study}",
                    facts.description,
                    stack.plane,
                    f"{first.size[1]}x{first.size[0]}x{len(stack.frames)}",
                    "x".join(f"{mm:.3g}" for mm in spacing if mm) or None,
                    facts.slice_thickness_mm,
                    facts.kernel,
                    "yes" if facts.contrast else "no",
                )
            )
        headings = (
            "Series",
            "Patient/study",
            "Description",
            "Plane",
            "Size",
            "Spacing mm",
            "Thickness",
            "Kernel",
            "Contrast",
        )
        show_table(headings, rows, left=4)
        choice = choose(stacks, series, str(scan))
        for key, verdict in choice.verdicts.items():
            used = key == choice.stack.key
            say(
                f"Series {key} {'would be used' if used else 'is passed over'}: {verdict}.",
                style="bold" if used else "",
            )
        show_notes(plan_volume(files, found, stacks, choice).notes)
