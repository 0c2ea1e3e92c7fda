"""The DICOM server: C-ECHO, and C-STORE into the inbox."""

from __future__ import annotations

import ipaddress
import json
import re
import ssl
import uuid
import warnings
import zlib
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any, cast
from weakref import WeakKeyDictionary, WeakSet

from pydicom import uid
from pynetdicom import AE, build_context, evt, register_uid
from pynetdicom.association import Association
from pynetdicom.events import Event
from pynetdicom.pdu_primitives import A_ASSOCIATE
from pynetdicom.service_class import ServiceClass, StorageServiceClass
from pynetdicom.sop_class import Verification, uid_to_service_class  # type: ignore[attr-defined]
from pynetdicom.transport import ThreadedAssociationServer

from pneumoct.errors import InputError, LimitError
from pneumoct.node.inbox import Inbox

MAXIMUM_ASSOCIATIONS = 8
MAXIMUM_INSTANCE_BYTES = 2**30
IDLE_SECONDS = 60

_STORED_CLASSES = (
    uid.CTImageStorage,
    uid.EnhancedCTImageStorage,
    uid.LegacyConvertedEnhancedCTImageStorage,
    uid.SecondaryCaptureImageStorage,
)
_STUDY_TAGS = ("PatientID", "PatientName", "StudyInstanceUID")
# A careless anonymiser gives every slice one UID, and none may replace another.
_IMAGE_TAGS = ("SOPInstanceUID", "SeriesInstanceUID", "InstanceNumber", "ImagePositionPatient")
_STORAGE_ROOT = "1.2.840.10008.5.1.4.1.1."
# In order of preference, so that a sender that can choose does not degrade the images.
_SYNTAXES = [
    *(uid.ExplicitVRLittleEndian, uid.ImplicitVRLittleEndian, uid.ExplicitVRBigEndian),
    *(uid.RLELossless, uid.JPEGLosslessSV1, uid.JPEGLossless, uid.JPEGLSLossless),
    *(uid.JPEG2000Lossless, uid.HTJ2KLossless, uid.HTJ2KLosslessRPCL),
    uid.DeflatedExplicitVRLittleEndian,
    *(uid.JPEG2000, uid.HTJ2K, uid.JPEGLSNearLossless, uid.JPEGExtended12Bit, uid.JPEGBaseline8Bit),
]
_SUCCESS, _OUT_OF_RESOURCES, _CANNOT_UNDERSTAND = 0x0000, 0xA700, 0xC000
# Rejected for good, by the service user: the calling AE title is not recognised (PS3.8, 9.3.4).
_UNKNOWN_CALLER = (0x01, 0x01, 0x03)
_LARGEST_PDU_BYTES = 2**20


@dataclass(frozen=True)
class Caller:
    """An AE title and, if given, the addresses from which it may call."""

    title: str
    network: ipaddress.IPv4Network | ipaddress.IPv6Network | None

    @classmethod
    def from_text(cls, text: str) -> Caller:
        title, _, where = text.partition("@")
        try:
            return cls(
                checked_title(title), ipaddress.ip_network(where, strict=False) if where else None
            )
        except ValueError as error:
            raise InputError(
                f"A caller is TITLE, TITLE@ADDRESS or TITLE@NETWORK/BITS, not '{text}'."
            ) from error

    def admits(self, title: str, address: str) -> bool:
        return title == self.title and (
            self.network is None or ipaddress.ip_address(address) in self.network
        )


@dataclass(frozen=True)
class NodeAddress:
    host: str
    port: int
    title: str
    callers: Sequence[Caller] = ()
    tls: ssl.SSLContext | None = None

    def __post_init__(self) -> None:
        checked_title(self.title)
        try:
            loopback = ipaddress.ip_address(self.host).is_loopback
        except ValueError as error:
            raise InputError(
                f"`host` must be one of this machine's IP addresses, not '{self.host}'."
            ) from error
        if not loopback and not self.callers:
            raise InputError(
                f"Listening on {self.host} opens this node to the network. Name who may call with "
                "`allow` TITLE@ADDRESS."
            )


def checked_title(title: str) -> str:
    if (
        not (0 < len(title.strip()) <= 16 and title.isascii() and title.isprintable())
        or "\\" in title
    ):
        raise InputError(f"An AE title is 1 to 16 plain characters, not '{title}'.")
    return title.strip()


def start_receiver(
    address: NodeAddress, inbox: Inbox, log: Callable[[str], None]
) -> ThreadedAssociationServer:
    """A running server, to be ended with its `shutdown()`."""
    entity = AE(address.title)
    entity.maximum_associations, entity.maximum_pdu_size = MAXIMUM_ASSOCIATIONS, _LARGEST_PDU_BYTES
    entity.network_timeout = entity.dimse_timeout = IDLE_SECONDS
    entity.add_supported_context(Verification)
    for stored_class in _STORED_CLASSES:
        entity.add_supported_context(stored_class, _SYNTAXES)
    lost_an_image = WeakSet[Association]()
    last_discarded = WeakKeyDictionary[Association, uid.UID]()

    def screen(event: Event) -> None:
        caller = event.assoc.requestor
        title = cast(A_ASSOCIATE, caller.primitive).calling_ae_title.strip()
        if address.callers and not any(
            each.admits(title, caller.address) for each in address.callers
        ):
            log(f"Turned away a caller from {caller.address}.")
            event.assoc.acse.send_reject(*_UNKNOWN_CALLER)
            event.assoc.kill()
        else:
            _support_other_classes(event.assoc)

    def log_refusals(event: Event) -> None:
        accepted = {context.abstract_syntax for context in event.assoc.accepted_contexts}
        refused = {context.abstract_syntax for context in event.assoc.rejected_contexts}
        for name in sorted({_class_name(each) for each in refused - accepted}):
            log(f"Refused {name}: this node takes no such service or transfer syntax.")

    def store(event: Event) -> int:
        _connection(event).unstored_bytes = 0
        if (kind := event.context.abstract_syntax) not in _STORED_CLASSES:
            if kind != last_discarded.get(event.assoc):
                log(f"Discarding what is no CT image: {_class_name(kind)}.")
            last_discarded[event.assoc] = kind
            return _SUCCESS
        try:
            _check_inflated_size(event)
            with warnings.catch_warnings(action="ignore"):
                study = [str(event.dataset.get(keyword, "")) for keyword in _STUDY_TAGS]
                image = [str(event.dataset.get(keyword, "")) for keyword in _IMAGE_TAGS]
        except Exception:  # pydicom raises a dozen unrelated types on damaged input
            log("Refused an image: it is damaged, or past the size limit.")
            lost_an_image.add(event.assoc)
            return _CANNOT_UNDERSTAND
        try:
            inbox.store(
                event.assoc,
                json.dumps(study),
                json.dumps(image) if any(image) else uuid.uuid4().hex,
                event.encoded_dataset(),
            )
        except (LimitError, OSError) as error:
            log(f"Refused an image: {getattr(error, 'strerror', error)}.")
            lost_an_image.add(event.assoc)
            return _OUT_OF_RESOURCES
        return _SUCCESS

    def release(event: Event) -> None:
        inbox.hang_up(event.assoc, properly=event.assoc not in lost_an_image)

    handlers: list[evt.EventHandlerType] = [
        (evt.EVT_CONN_OPEN, _bound_reading),
        (evt.EVT_REQUESTED, screen),
        (evt.EVT_ACCEPTED, log_refusals),
        (evt.EVT_C_STORE, store),
        (evt.EVT_RELEASED, release),
        (evt.EVT_ABORTED, lambda event: inbox.hang_up(event.assoc, properly=False)),
    ]
    try:
        server = entity.start_server(
            (address.host, address.port),
            block=False,
            ssl_context=address.tls,
            evt_handlers=handlers,
        )
    except OSError as error:
        raise InputError(
            f"Cannot listen on {address.host}:{address.port}: {error.strerror}."
        ) from error
    return cast(ThreadedAssociationServer, server)


def _support_other_classes(association: Association) -> None:
    """Many senders halt at the first object that is refused, so every storage class is taken."""
    offers: dict[uid.UID, list[uid.UID]] = {}
    for offer in association.requestor.requested_contexts:
        kind = cast(uid.UID, offer.abstract_syntax)
        # Scanners file raw data under classes of their own, and old archives keep retired ones.
        may_be_storage = kind.is_private or kind.startswith(_STORAGE_ROOT)
        if may_be_storage and uid_to_service_class(kind) is ServiceClass:
            register_uid(kind, "Other" + re.sub(r"\W", "_", kind), StorageServiceClass)
        is_storage = issubclass(uid_to_service_class(kind), StorageServiceClass)
        if is_storage and kind not in _STORED_CLASSES:
            offers.setdefault(kind, []).extend(offer.transfer_syntax)
    association.acceptor.supported_contexts = [
        *association.acceptor.supported_contexts,
        *(build_context(kind, list(syntaxes)) for kind, syntaxes in offers.items()),
    ]


def _class_name(kind: uid.UID | None) -> str:
    """The standard's name for it, and never the sender's own text."""
    return kind.name if kind and kind.keyword else "an unknown class"


def _check_inflated_size(event: Event) -> None:
    """pynetdicom inflates an image whole, however large it grows."""
    if event.context.transfer_syntax.is_deflated:
        stream = zlib.decompressobj(-zlib.MAX_WBITS)
        inflated = stream.decompress(
            event.encoded_dataset(include_meta=False), MAXIMUM_INSTANCE_BYTES
        )
        if len(inflated) == MAXIMUM_INSTANCE_BYTES:
            raise LimitError("the image is past the size limit")


def _connection(event: Event) -> Any:
    """Untyped, since pynetdicom's socket is given a counter and another `recv`."""
    return event.assoc.dul.socket


def _bound_reading(event: Event) -> None:
    """pynetdicom gathers a message in memory, however long its sender says that it is."""
    connection = _connection(event)
    receive, connection.unstored_bytes = connection.recv, 0
    connection.socket.settimeout(IDLE_SECONDS)

    def bounded(count: int) -> bytearray:
        connection.unstored_bytes += count
        if count > _LARGEST_PDU_BYTES or connection.unstored_bytes > MAXIMUM_INSTANCE_BYTES:
            raise OSError("the message is past the size limit")
        return receive(count)

    connection.recv = bounded
