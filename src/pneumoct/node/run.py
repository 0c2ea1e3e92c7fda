"""A DICOM node from start to stop, and its work between arrivals: analyse, send on, and let go."""

import math
import os
import ssl
import threading
import time
from collections import Counter
from collections.abc import Callable, Sequence
from contextlib import closing, suppress
from dataclasses import dataclass, field
from functools import partial
from pathlib import Path
from typing import Annotated

from pydantic import Field, NonNegativeFloat, PositiveFloat

from pneumoct.batch.case import Job, run_case
from pneumoct.batch.records import INCOMING, CohortFolder, Status
from pneumoct.batch.settings import CaseSettings, RadiomicsChoice
from pneumoct.batch.workers import LostTask, run_isolated
from pneumoct.errors import InputError, OutputError
from pneumoct.io.output import file_sha256
from pneumoct.io.result_files import DICOM_OBJECTS
from pneumoct.models.document import WorkflowSettings
from pneumoct.node.inbox import Inbox, ReceivedStudy
from pneumoct.node.receiver import Caller, NodeAddress, start_receiver
from pneumoct.node.sender import Destination, Hindrance
from pneumoct.progress import Progress, silent
from pneumoct.results.reader_work import Protected, protected
from pneumoct.results.scans import ScanLocation
from pneumoct.subprocesses import IsolatedProcess
from pneumoct.threads import thread_count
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


_POLL_SECONDS = 0.5
LONGEST_RETRY_SECONDS = 300
# Then the study waits, images and all, for a restart or a new image.
ANALYSIS_ATTEMPTS = 3
# An object that a working destination has put off for this long is given up.
PATIENCE_SECONDS = 24 * 3600

# A study as of its latest image.
Arrival = tuple[ReceivedStudy, float | None]


def run_node(
    output: str | os.PathLike[str],
    settings: NodeSettings | None = None,
    *,
    stop: threading.Event | None = None,
    progress: Progress = silent,
) -> None:
    """Receive studies, analyse each and send the results on, until `stop` is set or Ctrl-C.

    Args:
        output: The folder for received images and results. A restart goes on from there.
        settings: How to listen, analyse and send.
        stop: Set this from another thread to end the node, once the step in hand is done.
        progress: Called with the number of finished studies, the number in the inbox, and each
            line of the log. Calls come from several threads.

    >>> stop, log = threading.Event(), []
    >>> stop.set()
    >>> run_node("node", NodeSettings(port=0), stop=stop, progress=lambda *a: log.append(a[2]))
    >>> log[0].startswith("Listening as PNEUMOCT on 127.0.0.1:")
    True
    """
    settings, stop = settings or NodeSettings(), stop or threading.Event()
    callers = [Caller.from_text(text) for text in settings.allow]
    address = NodeAddress(
        settings.host, settings.port, settings.title, callers, settings.incoming_tls()
    )
    destination = None
    if settings.send_to:
        destination = Destination.from_text(settings.send_to, settings.outgoing_tls())
    settings.for_cases().check_models(has_manifest=False)
    folder = CohortFolder(Path(output).resolve())
    with folder.locked(), closing(IsolatedProcess(thread_count())) as process:
        inbox = Inbox(folder.path / INCOMING, int(settings.disk_gb * 1e9))

        def log(line: str) -> None:
            studies = inbox.studies()
            progress(sum(bool(study.time_of("finished")) for study in studies), len(studies), line)

        node = Node(folder, inbox, settings, destination, process, log)
        server = start_receiver(address, inbox, log)
        try:
            with suppress(KeyboardInterrupt):
                log(f"Listening as {settings.title} on {settings.host}:{server.server_address[1]}")
                while not stop.wait(_POLL_SECONDS):
                    node.tend()
            log("Stopping")
        finally:
            server.ae.shutdown()


@dataclass
class Node:
    """A study is `analysed`, then `finished` once its results are sent, and later deleted."""

    folder: CohortFolder
    inbox: Inbox
    settings: NodeSettings
    destination: Destination | None
    process: IsolatedProcess
    log: Callable[[str], None]
    _setbacks: Counter[Arrival] = field(default_factory=Counter)
    _not_before: dict[Arrival, float] = field(default_factory=dict)

    def tend(self) -> None:
        """Take each study one step further, if it is ready for one."""
        for study in self.inbox.studies():
            received = study.time_of("received")
            if time.monotonic() < self._not_before.get((study, received), 0):
                continue
            if finished := study.time_of("finished"):
                if time.time() - finished >= 3600 * self.settings.keep_hours:
                    self._let_go(study, received)
            elif self.inbox.is_complete(study, self.settings.quiet_seconds):
                step, mark = (
                    (self._deliver, "finished")
                    if study.time_of("analysed")
                    else (self._analyse, "analysed")
                )
                try:
                    problem = step(study)
                except OutputError as error:
                    problem = str(error)
                if problem:
                    self._postpone((study, received), problem, patiently=mark == "finished")
                else:
                    self.inbox.mark(study, mark, as_of=received)
                    self._setbacks.pop((study, received), None)
                    self._not_before.pop((study, received), None)

    def _let_go(self, study: ReceivedStudy, received: float | None) -> None:
        """Without its images, a reader's work could neither be finished nor trained on."""
        case, arrival = study.case, (study, received)
        if protected(self.folder.result(case)) is Protected.NOTHING:
            # Windows moves no folder in which another program, such as the editor, has a file open.
            with suppress(OSError):
                if self.inbox.delete(study):
                    self.log(f"{case}: its received images were deleted.")
                return
        elif arrival not in self._not_before:
            self.log(f"{case}: its received images are kept, since a reader has worked on it.")
        self._not_before[arrival] = time.monotonic() + LONGEST_RETRY_SECONDS

    def _analyse(self, study: ReceivedStudy) -> str | None:
        # File by file, so that the scan is found again as it is now, whatever arrives later.
        scan = ScanLocation(study.images, sorted(file.name for file in study.images.iterdir()))
        job = Job(study.case, scan, interrupted=bool(study.time_of("open")))
        settings = self.settings.for_cases()
        record = run_isolated(self.process, partial(run_case, job, settings, self.folder), settings)
        if isinstance(record, LostTask):
            record = self.folder.read(job.case).after(Status.FAILED, record.reason)
        self.folder.write(job.case, record)
        if record.outcome == Status.FAILED:
            return record.explanation
        score = record.row.get("score")
        outcome = record.explanation or (
            "score withheld" if score is None else f"score {score} / {record.row['score_maximum']}"
        )
        self.log(f"{job.case}: {record.status}, {outcome}")
        return None

    def _deliver(self, study: ReceivedStudy) -> str | None:
        """Send each object that is neither sent nor given up. Returns why some must wait."""
        record = self.folder.read(study.case)
        if self.destination is None or record.status == Status.REFUSED:
            return None
        if not record.row:
            study.clear("analysed")
            return "Its result went before it was sent."
        problem = None
        for name in DICOM_OBJECTS:
            file = self.folder.result(study.case) / name
            digest = file_sha256(file)[:32] if file.exists() else name
            if study.time_of(settled := f"settled-{digest}"):
                continue
            setback = self.destination.send(file, self.settings.title)
            if setback is None:
                study.set(settled)
                self.log(f"{study.case}: {name} sent to {self.destination.title}.")
                continue
            if setback.hindrance == Hindrance.UNREACHABLE:
                return f"Not sent: {setback.cause}."
            if (since := study.time_of(put_off := f"put-off-{digest}")) is None:
                study.set(put_off)
            overdue = since is not None and time.time() - since > PATIENCE_SECONDS
            if setback.hindrance == Hindrance.FOR_GOOD or overdue:
                study.set(settled)
                self.log(f"{study.case}: gave up sending {name}: {setback.cause}.")
            else:
                problem = f"Not sent: {name}: {setback.cause}."
        return problem

    def _postpone(self, arrival: Arrival, problem: str, *, patiently: bool) -> None:
        self._setbacks[arrival] += 1
        setbacks = self._setbacks[arrival]
        wait = min(2 ** min(setbacks - 1, 10), LONGEST_RETRY_SECONDS)
        again = patiently or setbacks < ANALYSIS_ATTEMPTS
        self._not_before[arrival] = time.monotonic() + (wait if again else math.inf)
        plan = f"Trying again in {wait} s." if again else "Its images are kept until a restart."
        self.log(f"{arrival[0].case}: {problem} {plan}")
