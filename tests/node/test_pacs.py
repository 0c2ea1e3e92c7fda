"""The node between a scanner and a PACS that behave as real ones do, all in this process."""

import re
import threading
from collections import Counter
from contextlib import contextmanager
from types import SimpleNamespace

import numpy as np
import pytest
from batches import coarse_chest, stored_bytes
from dicom_writer import save, slices_of
from programs import wait_for
from pydicom import uid
from pydicom.encaps import encapsulate
from pynetdicom import AE, AllStoragePresentationContexts, evt
from reviews import saved_masks

from pneumoct import analyze_scan
from pneumoct.batch.records import CaseRecord, CohortFolder, Status, row_of
from pneumoct.node.inbox import Inbox
from pneumoct.node.receiver import NodeAddress, start_receiver
from pneumoct.node.run import Node, NodeSettings, run_node
from pneumoct.node.sender import Destination, Hindrance
from pneumoct.results.folder import ResultFolder
from pneumoct.results.reader_work import Verdict, write_verdict
from pneumoct.results.scans import find_scan
from pneumoct.results.stored import read_result


def send(port, datasets):
    """Over one association, as a sender that cannot convert. Returns the statuses."""
    entity = AE()
    for kind, syntax in {(d.SOPClassUID, d.file_meta.TransferSyntaxUID) for d in datasets}:
        entity.add_requested_context(kind, syntax)
    association = entity.associate("127.0.0.1", port)
    statuses = [association.send_c_store(d).Status for d in datasets if association.is_established]
    association.release()
    return statuses


@contextmanager
def pacs(answer):
    """It takes no SEG, and answers the rest as told. Gives its address and what it was sent."""
    entity, offered = AE(), Counter()
    for context in AllStoragePresentationContexts:
        if context.abstract_syntax != uid.SegmentationStorage:
            entity.add_supported_context(context.abstract_syntax)

    def store(event):
        offered[modality := event.dataset.Modality] += 1
        return answer(modality, offered[modality])

    server = entity.start_server(("127.0.0.1", 0), False, evt_handlers=[(evt.EVT_C_STORE, store)])
    try:
        yield f"PACS@127.0.0.1:{server.server_address[1]}", offered
    finally:
        entity.shutdown()


@contextmanager
def node(folder, **settings):
    """Gives its port, and a function that reads its log."""
    stop, lines = threading.Event(), []
    thread = threading.Thread(
        target=run_node,
        args=(folder, NodeSettings(port=0, quiet_seconds=0, **settings)),
        kwargs={"stop": stop, "progress": lambda done, total, line: lines.append(line)},
    )
    thread.start()
    try:
        yield int(re.search(r"\d+$", wait_for(lambda: lines)[0])[0]), lambda: "\n".join(lines)
    finally:
        stop.set()
        thread.join()


@pytest.fixture
def receiver(tmp_path):
    lines = []
    server = start_receiver(
        NodeAddress("127.0.0.1", 0, "NODE"), Inbox(tmp_path, 10**9), lines.append
    )
    yield server.server_address[1], lines
    server.ae.shutdown()


def test_a_result_outlasts_later_series_and_each_object_is_sent_once(chest, tmp_path):
    def answer(modality, attempt):
        return 0xA700 if (modality, attempt) == ("SR", 1) else 0

    def finished():
        return list(tmp_path.glob("incoming/*/finished"))

    with pacs(answer) as (address, offered), node(tmp_path, send_to=address) as (port, log):
        send(port, coarse_chest(chest))
        wait_for(finished)
        assert "gave up sending segmentation.dcm: it does not take Segmentation" in log()
        result = stored_bytes(tmp_path / "cases")

        send(port, coarse_chest(chest, SeriesNumber=3)[:6])
        wait_for(finished)
        assert log().count(": ok, score") == 2
        # The rule prefers the earlier series, but these values are no HU.
        send(port, coarse_chest(chest, SeriesNumber=1, RescaleIntercept=0))
        wait_for(finished)
        assert ": kept, The earlier result is kept" in log()
    assert stored_bytes(tmp_path / "cases") == result
    assert offered == {"SR": 2, "DOC": 1}
    assert log().count("gave up") == 1


def test_a_correction_is_sent_once_also_after_its_study_has_left_the_inbox(phantom, tmp_path):
    scan = save(tmp_path / "scan", slices_of(phantom.hu, phantom.geometry))
    folder, sent = CohortFolder(tmp_path / "node"), []
    result = analyze_scan(scan, folder.result("one"), dicom=True, **phantom.masks)
    folder.write("one", CaseRecord(outcome=Status.OK, row=row_of(result)))
    archive = SimpleNamespace(title="PACS", send=lambda file, _: sent.append(file.read_bytes()))

    def sent_after_tending(quiet_seconds=0):
        settings = NodeSettings(quiet_seconds=quiet_seconds, keep_hours=0)
        inbox = Inbox(folder.path / "incoming", 10**9)
        restarted = Node(folder, inbox, settings, archive, None, lambda _: None)
        for _ in range(3):
            restarted.tend()
        return len(sent)

    write_verdict(folder.result("one"), Verdict(remark="Nothing to send"))
    assert sent_after_tending() == 0
    for count in (3, 6):
        masks = saved_masks(folder.result("one"))
        masks["lesions"] = phantom.lesions * (count == 6) * np.uint8(2)
        ResultFolder(folder.result("one")).save(result.ct, masks)
        assert sent_after_tending(quiet_seconds=3600) == count - 3
        assert sent_after_tending() == sent_after_tending() == count
        assert (folder.result("one") / "segmentation.dcm").read_bytes() in sent[-3:]


def test_a_reviewed_case_keeps_its_images_and_outlasts_later_slices(chest, tmp_path, monkeypatch):
    monkeypatch.setattr("pneumoct.node.run.LONGEST_RETRY_SECONDS", 0)
    slices = coarse_chest(chest)
    with node(tmp_path) as (port, log):
        send(port, slices[2:])
        wait_for(lambda: list(tmp_path.glob("incoming/*/finished")))
    (case,) = tmp_path.glob("cases/*")
    write_verdict(case, Verdict(remark="To be finished"))
    with node(tmp_path, keep_hours=0) as (port, log):
        wait_for(lambda: "images are kept" in log())
        send(port, slices[:2])
        wait_for(lambda: "work on another scan" in log())
        assert len(find_scan(read_result(case)).hu) == len(slices) - 2
        write_verdict(case, Verdict())
        wait_for(lambda: "images were deleted" in log())


def test_objects_that_are_turned_down_are_given_up_and_free_the_inbox(chest, tmp_path, monkeypatch):
    monkeypatch.setattr("pneumoct.node.run.PATIENCE_SECONDS", 0)
    with (
        pacs(lambda modality, _: {"SR": 0xA900, "DOC": 0xA700}[modality]) as (address, offered),
        node(tmp_path, send_to=address, keep_hours=0) as (port, log),
    ):
        send(port, coarse_chest(chest))
        wait_for(lambda: "images were deleted" in log())
    assert offered == {"SR": 1, "DOC": 2}
    assert log().count("gave up") == 3


def test_an_archive_that_rejects_a_caller_of_no_use_is_not_taken_for_down(phantom, tmp_path):
    def screen(event):
        offered = {each.abstract_syntax for each in event.assoc.requestor.requested_contexts}
        if uid.EncapsulatedPDFStorage not in offered:
            event.assoc.acse.send_reject(1, 1, 1)
            event.assoc.kill()

    (entity := AE()).add_supported_context(uid.EncapsulatedPDFStorage)
    server = entity.start_server(
        ("127.0.0.1", 0), False, evt_handlers=[(evt.EVT_REQUESTED, screen)]
    )
    save(tmp_path, slices_of(phantom.hu[:1], phantom.geometry, SOPClassUID=uid.SegmentationStorage))
    try:
        setback = Destination("PACS", *server.server_address).send(next(tmp_path.iterdir()), "NODE")
    finally:
        entity.shutdown()
    assert setback.hindrance == Hindrance.FOR_GOOD


@pytest.mark.parametrize(
    "kind",
    [
        uid.XRayRadiationDoseSRStorage,
        uid.CTDefinedProcedureProtocolStorage,
        pytest.param("1.2.840.10008.5.1.4.1.1.9", id="retired"),
        pytest.param("1.3.12.2.1107.5.9.1", id="private"),
    ],
)
def test_other_classes_are_accepted_and_discarded(phantom, receiver, tmp_path, kind):
    (port, lines), objects = receiver, slices_of(phantom.hu[:4], phantom.geometry)
    objects[1].SOPClassUID = objects[2].SOPClassUID = kind
    assert send(port, objects) == [0] * 4
    assert len(list(tmp_path.rglob("*.dcm"))) == 2
    assert [line.split()[0] for line in lines] == ["Discarding"]


def encoded_as(syntax, phantom):
    """The receiver never decodes pixels, so these only claim their compression."""
    (image,) = slices_of(phantom.hu[:1], phantom.geometry)
    image.file_meta.TransferSyntaxUID = syntax
    if syntax.is_compressed:
        image.add_new("PixelData", "OB", encapsulate([image.PixelData]))
    return [image]


@pytest.mark.parametrize(
    "syntax", [uid.JPEG2000, uid.HTJ2KLossless, uid.HTJ2K, uid.DeflatedExplicitVRLittleEndian]
)
def test_a_sender_that_cannot_convert_is_received(phantom, receiver, tmp_path, syntax):
    assert send(receiver[0], encoded_as(syntax, phantom)) == [0]
    assert syntax.encode() in next(tmp_path.rglob("*.dcm")).read_bytes()


def test_a_sender_that_can_choose_is_asked_for_lossless_images(receiver):
    (entity := AE()).add_requested_context(uid.CTImageStorage, [uid.JPEG2000, uid.JPEG2000Lossless])
    association = entity.associate("127.0.0.1", receiver[0])
    assert association.accepted_contexts[0].transfer_syntax == [uid.JPEG2000Lossless]
    association.release()


def test_what_is_turned_away_is_logged(phantom, receiver, monkeypatch):
    port, lines = receiver
    assert send(port, encoded_as(uid.MPEG2MPML, phantom)) == []
    assert "Refused CT Image Storage" in wait_for(lambda: lines)[0]
    (flat,) = encoded_as(uid.DeflatedExplicitVRLittleEndian, phantom)
    flat.PixelData = bytes(50_000)
    monkeypatch.setattr("pneumoct.node.receiver.MAXIMUM_INSTANCE_BYTES", 25_000)
    assert send(port, [flat]) == [0xC000]
    assert "size limit" in lines[-1]
