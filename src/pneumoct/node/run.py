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

from pydantic import Field, NonNegativeFloat

from pneumoct.batch.case import Job, run_case
from pneumoct.batch.records import INCOMING, CohortFolder, Status
from pneumoct.batch.settings import AnalysisSettings, CaseSettings
from pneumoct.batch.workers import LostTask, run_isolated
from pneumoct.errors import InputError, OutputError
from pneumoct.io.output import file_sha256, text_sha256
from pneumoct.io.result_files import DICOM_OBJECTS, RESULT
from pneumoct.node.inbox import Inbox, ReceivedStudy
from pneumoct.node.receiver import Caller, NodeAddress, start_receiver
from pneumoct.node.sender import Destination, Hindrance
from pneumoct.notes import Code
from pneumoct.progress import Progress, silent
from pneumoct.results.reader_work import Protected, protected
from pneumoct.results.scans import ScanLocation
from pneumoct.results.stored import REVIEW, file_stamps, read_result
from pneumoct.subprocesses import IsolatedProcess
from pneumoct.threads import thread_count
from pneumoct.volume.feature_regions import EACH_LABEL


class NodeSettings(AnalysisSettings):
    """How a node listens, analyses and sends.

    Args:
        host: The address to listen on. Any but loopback needs `allow`.
        port: The port to listen on; 0 takes any free one.
        title: This node's AE title.
        allow: The callers to accept, each as TITLE, TITLE@ADDRESS or TITLE@NETWORK/BITS.
        send_to: Where each result's SEG, SR and PDF go, as TITLE@HOST:PORT.
        quiet_seconds: A study is complete when nothing of it has come for this long. A corrected
            result is sent again when it has not been saved for as long.
        keep_hours: Received images are deleted this long after their results are sent, unless a
            reader has worked on the case.
        disk_gb: Images are refused while the received ones fill this much.
        radiomics: As in `CaseSettings`, like `bands`, `save_bands`, `airways`, `vessels`, `model`,
            `segmenter`, `lobe_model`, `orientation`, `hu_offset`, `window` and `timeout`.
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


_POLL_SECONDS, _SEARCH_SECONDS = 0.5, 10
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
    """A study is `analysed`, then `finished` once its results are sent, and later deleted.

    A result that a reader saves anew makes its study unfinished again.
    """

    folder: CohortFolder
    inbox: Inbox
    settings: NodeSettings
    destination: Destination | None
    process: IsolatedProcess
    log: Callable[[str], None]
    _setbacks: Counter[Arrival] = field(default_factory=Counter)
    _not_before: dict[Arrival, float] = field(default_factory=dict)
    _next_search: float = 0

    def tend(self) -> None:
        """Take each study one step further, if it is ready for one."""
        if self.destination and time.monotonic() >= self._next_search:
            self._take_up_late_corrections()
            self._next_search = time.monotonic() + _SEARCH_SECONDS
        for study in self.inbox.studies():
            received = study.time_of("received")
            if self.destination and study.time_of("finished") and self._has_changed(study):
                if not self._has_come_to_rest(study):
                    continue
                study.clear("finished")
                self._not_before.pop((study, received), None)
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

    def _result_mark(self, study: ReceivedStudy) -> str:
        """Changes whenever the result is written."""
        stamp = file_stamps([self.folder.result(study.case) / RESULT])
        return f"offered-{text_sha256(stamp)[:32]}"

    def _has_changed(self, study: ReceivedStudy) -> bool:
        result = self.folder.result(study.case)
        reviewed = (result / REVIEW).is_dir() and (result / RESULT).is_file()
        return reviewed and not study.time_of(self._result_mark(study))

    def _has_come_to_rest(self, study: ReceivedStudy) -> bool:
        """Each sending adds three series to the archive, so saves in a row are sent once."""
        try:
            saved = (self.folder.result(study.case) / RESULT).stat().st_mtime
        except FileNotFoundError:
            return False
        return time.time() - saved >= self.settings.quiet_seconds

    def _take_up_late_corrections(self) -> None:
        """Those that a reader has made after the study had left the inbox."""
        # A batch may share the folder, and nobody asked for its cases to be sent.
        batch = self.folder.contents()
        held = {*(study.case for study in self.inbox.studies()), *(batch.listed if batch else ())}
        for result in (path.parent for path in self.folder.path.glob(f"cases/*/{REVIEW}")):
            if result.name not in held:
                with suppress(InputError):
                    stored = read_result(result).document
                    unusable = any(note.code == Code.RATED_UNUSABLE for note in stored.notes)
                    if DICOM_OBJECTS[0] in stored.files and (
                        stored.provenance.edits or stored.provenance.settled or unusable
                    ):
                        self.inbox.add_without_images(result.name)

    def _let_go(self, study: ReceivedStudy, received: float | None) -> None:
        """Without its images, a reader's work could neither be finished nor trained on."""
        case, arrival = study.case, (study, received)
        if protected(self.folder.result(case)) is Protected.NOTHING:
            # Windows moves no folder in which another program, such as the editor, has a file open.
            with suppress(OSError):
                if self.inbox.delete(study):
                    self.log(f"{case}: its received images were deleted.")
                return
        elif arrival not in self._not_before and study.images.exists():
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
        # Taken first, so that a save during the sending is noticed afterwards.
        mark, record = self._result_mark(study), self.folder.read(study.case)
        study.set(mark)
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
