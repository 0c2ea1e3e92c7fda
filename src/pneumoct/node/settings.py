"""What is asked of a DICOM node."""

import ssl
from collections.abc import Sequence
from pathlib import Path
from typing import Annotated

from pydantic import Field, NonNegativeFloat, PositiveFloat

from pneumoct.batch.settings import CaseSettings, RadiomicsChoice
from pneumoct.errors import InputError
from pneumoct.models.document import WorkflowSettings
from pneumoct.volume.feature_regions import EACH_LABEL


class NodeSettings(WorkflowSettings):
    """How a node listens, analyses and sends.

    Args:
        host: The address to listen on. Any but loopback needs `allow`.
        port: The port to listen on; 0 takes any free one.
        title: This node's AE title.
        allow: The callers to accept, each as TITLE, TITLE@ADDRESS or TITLE@NETWORK/BITS.
        send_to: Where each result's SEG, SR and PDF go, as TITLE@HOST:PORT.
        quiet_seconds: A study is complete when nothing of it has come for this long.
        keep_hours: Received images are deleted this long after their results are sent, unless a
            reader has worked on the case.
        disk_gb: Images are refused while the received ones fill this much.
        radiomics: As in `CaseSettings`, like `model`, `segmenter`, `orientation`, `hu_offset`,
            `window` and `timeout`.
        certificate: This node's certificate (PEM). With it, callers must use TLS.
        key: Its private key.
        authority: Callers and the destination must show a certificate signed by this.
        send_tls: Whether to use TLS to the destination. The default follows `certificate`.

    >>> NodeSettings(send_to="PACS@127.0.0.1:104").title
    'PNEUMOCT'
    """

    host: str = "127.0.0.1"
    port: Annotated[int, Field(ge=0, le=65535)] = 11112
    title: str = "PNEUMOCT"
    allow: Sequence[str] = ()
    send_to: str | None = None
    quiet_seconds: NonNegativeFloat = 30
    keep_hours: NonNegativeFloat = 24
    disk_gb: NonNegativeFloat = 50
    radiomics: RadiomicsChoice = False
    model: Path | None = None
    segmenter: Path | None = None
    orientation: str | None = None
    hu_offset: float | None = None
    window: tuple[float, float] | None = None
    timeout: PositiveFloat = 900
    certificate: Path | None = None
    key: Path | None = None
    authority: Path | None = None
    send_tls: bool | None = None

    def model_post_init(self, context: object) -> None:
        if EACH_LABEL in self.for_cases().regions:
            raise InputError(
                f"The region {EACH_LABEL} needs a mask for each scan, which a node lacks."
            )
        if not self.send_to:
            self.refuse_given("send_tls", because="there is no `send_to`")
        if not self.certificate:
            unused = ("key",) if self.send_tls else ("key", "authority")
            self.refuse_given(*unused, because="there is no `certificate`")

    def for_cases(self) -> CaseSettings:
        shared = {name: value for name, value in self if name in CaseSettings.model_fields}
        return CaseSettings(**shared, pdf=True, dicom=True)

    def incoming_tls(self) -> ssl.SSLContext | None:
        return self._tls(ssl.Purpose.CLIENT_AUTH) if self.certificate else None

    def outgoing_tls(self) -> ssl.SSLContext | None:
        wanted = bool(self.certificate) if self.send_tls is None else self.send_tls
        return self._tls(ssl.Purpose.SERVER_AUTH) if wanted else None

    def _tls(self, purpose: ssl.Purpose) -> ssl.SSLContext:
        try:
            context = ssl.create_default_context(purpose, cafile=self.authority)
            if self.certificate:
                context.load_cert_chain(self.certificate, self.key)
        except OSError as error:
            raise InputError(
                f"The TLS certificate, key or authority cannot be loaded: {error}"
            ) from error
        if self.authority:
            context.verify_mode = ssl.CERT_REQUIRED
        return context
