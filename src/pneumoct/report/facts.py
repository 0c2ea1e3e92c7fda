"""What the page and the PDF both say about a result."""

import re

from pneumoct.analysis.document import Provenance, ResultDocument
from pneumoct.analysis.tables import number
from pneumoct.notes import PROTOCOL
from pneumoct.volume.structures import STRUCTURES

# Messages put commands in backticks too.
_KEYWORD = re.compile(r"`(?!(?:analyze|batch|evaluate|inspect)`)([a-z][a-z0-9_]*)`")


def with_options(message: str, form: str = "{}") -> str:
    """The library names a setting as `hu_offset`. A page's reader knows it as --hu-offset."""
    return _KEYWORD.sub(lambda found: form.format(f"--{found[1].replace('_', '-')}"), message)


def scan_facts(source: Provenance) -> dict[str, str]:
    """Each known fact by its title."""
    size = " \u00d7 ".join(map(str, source.size))
    spacing = " \u00d7 ".join(number(mm, 2) for mm in source.spacing_mm)
    settings = source.settings
    facts = {
        "Scan code": source.scan_code,
        "Series": source.series_number,
        "Description": source.series_description,
        "Scanner": source.scanner,
        "Kernel": source.kernel or "not recorded",
        "Slice thickness": f"{source.slice_thickness_mm:.3g} mm",
        "Grid": f"{size} voxels of {spacing} mm",
        "Noise in the lungs": None if source.noise_hu is None else f"{source.noise_hu:.0f} HU",
        "Consolidation": f"from {number(settings.consolidation_from_hu, 0)} HU, after smoothing "
        f"by {settings.consolidation_smoothing_mm} mm",
    }
    return {title: str(fact) for title, fact in facts.items() if fact is not None}


def protocol_facts(result: ResultDocument) -> str:
    """What biases every scan of this protocol, to be known before the figures are read."""
    return " ".join(note.message for note in result.notes if note.code in PROTOCOL)


def corrected_masks(source: Provenance) -> str:
    """Such as "lobes, opacities". Empty if no reader has edited the result."""
    return ", ".join(
        structure.title.lower() for name, structure in STRUCTURES.items() if name in source.edits
    )
