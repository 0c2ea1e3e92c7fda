"""Sending a result's DICOM objects on."""

from __future__ import annotations

import re
import ssl
from dataclasses import dataclass
from enum import Enum, auto
from pathlib import Path

import pydicom
from pydicom import uid
from pydicom.errors import InvalidDicomError
from pynetdicom import AE
from pynetdicom.sop_class import Verification  # type: ignore[attr-defined]
from pynetdicom.status import code_to_category

from pneumoct.errors import InputError
from pneumoct.node.receiver import checked_title

_CONNECT_SECONDS = 10
# Out of resources (DICOM PS3.4, B.2.3); processing failure and resource limitation (PS3.7, C).
_PASSING_FAILURES = {*range(0xA700, 0xA800), 0x0110, 0x0213}
_ALREADY_STORED = 0x0111
# Some archives reject the whole association if they take none of its classes, which looks like
# being down. So each one offers all of these, and learns which are refused.
_OFFERED = (
    *(uid.SegmentationStorage, uid.ComprehensiveSRStorage, uid.EncapsulatedPDFStorage),
    Verification,
)


class Hindrance(Enum):
    """Whether the destination cannot be reached, or turns one object down for now or for good."""

    UNREACHABLE = auto()
    FOR_NOW = auto()
    FOR_GOOD = auto()


@dataclass(frozen=True)
class Setback:
    hindrance: Hindrance
    cause: str


@dataclass(frozen=True)
class Destination:
    title: str
    host: str
    port: int
    tls: ssl.SSLContext | None = None

    @classmethod
    def from_text(cls, text: str, tls: ssl.SSLContext | None) -> Destination:
        parts = re.fullmatch(r"(.+)@\[?(.+?)\]?:(\d{1,5})", text)
        if not parts or not 0 < int(parts[3]) < 2**16:
            raise InputError(f"A destination is TITLE@HOST:PORT, not '{text}'.")
        return cls(checked_title(parts[1]), parts[2], int(parts[3]), tls)

    def send(self, file: Path, calling_title: str) -> Setback | None:
        """None if the object was stored.

        Each has an association of its own, so that one that makes the destination abort does not
        hold up the others.
        """
        entity = AE(calling_title)
        entity.connection_timeout = _CONNECT_SECONDS
        try:
            dataset = pydicom.dcmread(file)
        except (OSError, InvalidDicomError):
            return Setback(Hindrance.FOR_GOOD, "its file cannot be read")
        for kind in dict.fromkeys((dataset.SOPClassUID, *_OFFERED)):
            entity.add_requested_context(
                kind, [uid.ExplicitVRLittleEndian, uid.ImplicitVRLittleEndian]
            )
        try:
            tls = (self.tls, self.host) if self.tls else None
            association = entity.associate(self.host, self.port, ae_title=self.title, tls_args=tls)
        except OSError as error:
            return Setback(Hindrance.UNREACHABLE, str(error.strerror))
        if dataset.SOPClassUID in {each.abstract_syntax for each in association.rejected_contexts}:
            association.release()
            return Setback(Hindrance.FOR_GOOD, f"it does not take {dataset.SOPClassUID.name}")
        if not association.is_established:
            return Setback(Hindrance.UNREACHABLE, "the destination is down or refuses this node")
        try:
            status = association.send_c_store(dataset).get("Status")
        except RuntimeError:  # it has hung up already
            status = None
        finally:
            association.release()
        if status is None:
            return Setback(Hindrance.FOR_NOW, "it gave no answer")
        if code_to_category(status) in ("Success", "Warning") or status == _ALREADY_STORED:
            return None
        hindrance = Hindrance.FOR_NOW if status in _PASSING_FAILURES else Hindrance.FOR_GOOD
        return Setback(hindrance, f"it answered with the status {status:04X}")
