"""What changed between two scans of one patient."""

from pneumoct.analysis.change import TwoPatientsError
from pneumoct.followup.document import ChangeDocument, read_change
from pneumoct.followup.result import Change
from pneumoct.followup.steps import measure_change

__all__ = ["Change", "ChangeDocument", "TwoPatientsError", "measure_change", "read_change"]
