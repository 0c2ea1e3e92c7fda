import json
import random
import re
import subprocess

import highdicom
import numpy as np
import pydicom
import pypdf
import pytest
from dicom_writer import STUDY_UID, enhanced, save, slices_of
from phantom import rearranged
from programs import program
from pydicom.sr.codedict import Collection

from pneumoct import LabelMap, analyze, read_ct, read_mask, write_result
from pneumoct.analysis.document import Edit
from pneumoct.io.result_files import DICOM_OBJECTS
from pneumoct.report.dicom import codes
from pneumoct.volume.structures import AIRWAYS, VESSELS, Term

pytestmark = pytest.mark.filterwarnings("ignore:Invalid value for VR")


@pytest.fixture
def analysed(phantom_files, run, tmp_path):
    def analyse(slices):
        run(
            "analyze",
            save(tmp_path / "scan", slices),
            *phantom_files[1:],
            "--dicom",
            "--pdf",
            "-o",
            tmp_path / "out",
        )
        return tmp_path / "out"

    return analyse


def assert_valid(folder):
    for name in DICOM_OBJECTS:
        said = subprocess.run(
            [program("dciodvfy"), folder / name], capture_output=True, text=True
        ).stderr
        assert [line for line in said.splitlines() if line.startswith("Error")] == []
        assert any(kind in said for kind in ("Segmentation", "ComprehensiveSR", "EncapsulatedPDF"))


def points_mm(mask, geometry):
    return sorted(map(tuple, np.round(geometry.to_patient(np.argwhere(mask)) + 1e-3, 1)))


@pytest.mark.parametrize("source", ["plain", "prone", "feet first", "enhanced"])
def test_independent_reader_finds_each_segment_at_its_place_in_the_patient(
    phantom, analysed, tmp_path, source
):
    flips = {"prone": (1, 2), "feet first": (0, 2)}.get(source, ())
    slices = slices_of(*rearranged(phantom.hu, phantom.geometry, flips=flips))
    random.Random(0).shuffle(slices)
    folder = analysed([enhanced(slices)] if source == "enhanced" else slices)
    (read_back := tmp_path / "read").mkdir()
    command = [
        program("segimage2itkimage"),
        "--inputDICOM",
        folder / "segmentation.dcm",
        "--outputDirectory",
        read_back,
    ]
    subprocess.run(command, check=True, capture_output=True)
    masks = [read_mask(path) for path in read_back.glob("*.nrrd")]
    expected = [phantom.lobes == lobe for lobe in range(1, 6)] + [phantom.lesions]
    for number, mask in enumerate(expected, 1):
        found = [
            point for each in masks for point in points_mm(each.labels == number, each.geometry)
        ]
        assert found == points_mm(mask, phantom.geometry)
    assert_valid(folder)


def test_objects_join_the_source_study_and_say_what_they_are(phantom, analysed):
    slices = slices_of(
        phantom.hu, phantom.geometry, SpecificCharacterSet="ISO_IR 100", PatientName="Müller^Zoë"
    )
    for image in slices:
        image.PatientAddress, image.PatientWeight, image.ClinicalTrialSubjectID = "A road", 61, "7"
        image.OtherPatientIDsSequence = [other := pydicom.Dataset()]
        other.PatientID, other.TypeOfPatientID = "Zoë-1", "TEXT"
        image.ClinicalTrialSponsorName = image.ClinicalTrialProtocolID = "Trial"
        image.ClinicalTrialProtocolName = image.ClinicalTrialSiteID = None
        image.ClinicalTrialSiteName = None
    folder = analysed(slices[:17] + slices[18:])
    assert_valid(folder)
    segmentation, report, document = (pydicom.dcmread(folder / name) for name in DICOM_OBJECTS)
    for each in (segmentation, report, document):
        assert (each.StudyInstanceUID, each.PatientID, each.PatientName) == (
            STUDY_UID,
            "MRN-4471902",
            "Müller^Zoë",
        )
        assert "research use only" in each.SeriesDescription
        assert (each.PatientWeight, each.ClinicalTrialSubjectID) == (61, "7")
        assert each.OtherPatientIDsSequence[0].PatientID == "Zoë-1"
        assert "PatientAddress" not in each
    assert (report.VerificationFlag, segmentation.SegmentationType) == ("UNVERIFIED", "BINARY")
    assert report.ContentTemplateSequence[0].TemplateIdentifier == "1500"
    assert segmentation.FrameOfReferenceUID == slices[0].FrameOfReferenceUID
    references = segmentation.ReferencedSeriesSequence[0].ReferencedInstanceSequence
    assert {each.ReferencedSOPInstanceUID for each in references} < {
        each.SOPInstanceUID for each in slices
    }
    assert document.EncapsulatedDocument.startswith((folder / "report.pdf").read_bytes())

    result, content = (
        json.loads((folder / "result.json").read_text()),
        highdicom.sr.srread(folder / "measurements.dcm").content,
    )
    assert "dicom_unlinked" not in str(result["notes"])
    groups = content.get_volumetric_roi_measurement_groups()
    both = {m.name.meaning: m.value for m in groups[-1].get_measurements()}
    assert both["Severity score"] == result["severity"]["score"]
    expected = {
        "Gas volume": result["lungs"]["gas_ml"],
        "Mass on the left": result["sides"]["left"]["mass_g"],
        "Opacity share on the right": result["sides"]["right"]["opacity_percent"],
        "Share of the opacity in the back zone": 100,
        "Number of lesions": 1,
        "Volume of focus 1": result["lungs"]["opacity_ml"],
    }
    assert {name: both[name] for name in expected} == pytest.approx(expected, abs=1e-3)
    (involved,) = groups[-1].get_qualitative_evaluations()
    assert involved.value.meaning == "Right"
    assert " ".join(result["findings"]) in [
        each.get("TextValue") for each in groups[-1][0].ContentSequence
    ]
    lobe, stored = groups[4], result["lobes"]["right_lower"]
    assert (lobe.tracking_identifier, lobe.referenced_segment.referenced_segment_numbers) == (
        "Right lower lobe",
        [5],
    )
    values = {m.name.meaning: m.value for m in lobe.get_measurements()}
    assert values["Filtered 15th percentile of attenuation"] == stored["perc15_hu"]
    assert values["LAA-856, unfiltered: below -856 HU"] == pytest.approx(
        stored["density"]["laa_856_percent"], abs=1e-3
    )
    assert values["Opacity share"] == pytest.approx(
        result["lobes"]["right_lower"]["opacity_percent"], abs=1e-3
    )


def test_source_without_usable_uids_says_what_cannot_be_linked(phantom, analysed):
    folder = analysed(
        slices_of(
            phantom.hu,
            phantom.geometry,
            SOPInstanceUID="",
            SeriesInstanceUID="09bc8aea-ff9c",
            PatientBirthDate="00000000",
            StudyTime="93000",
        )
    )
    assert_valid(folder)
    note = json.loads((folder / "result.json").read_text())["notes"][0]
    assert note["code"] == "dicom_unlinked"
    assert [
        name in note["message"] for name in ("SOPInstance", "SeriesInstance", "StudyInstance")
    ] == [True, True, False]


def jittered(slices):
    for index, image in enumerate(slices):
        image.ImageOrientationPatient = [1, index % 2 * 1e-6, 0, index % 2 * -1e-6, 1, 0]
        image.PixelSpacing = [4.2 + index % 2 * 1e-6, 5.4]
    return slices


def changed(**attributes):
    def change(slices):
        for image in slices:
            for keyword, value in attributes.items():
                delattr(image, keyword) if value is None else setattr(image, keyword, value)
        return slices

    return change


@pytest.mark.parametrize(
    "change",
    [
        jittered,
        changed(SliceThickness=None, PatientID=None, FrameOfReferenceUID=None),
        changed(SOPClassUID="1.2.826.0.1.3680043.8.498.77", SliceThickness=""),
        lambda slices: [enhanced(slices[:20]), enhanced(slices[20:])],
    ],
    ids=["jittered", "tags missing", "anonymised class", "two enhanced files"],
)
def test_any_series_that_can_be_read_gets_all_three_objects(phantom, analysed, change):
    files = change(slices_of(phantom.hu, phantom.geometry))
    assert_valid(folder := analysed(files))
    originals = {each.SOPInstanceUID: each for each in files}
    for frame in pydicom.dcmread(folder / "segmentation.dcm").PerFrameFunctionalGroupsSequence:
        link = frame.DerivationImageSequence[0].SourceImageSequence[0]
        image = originals[link.ReferencedSOPInstanceUID]
        if "ReferencedFrameNumber" in link:
            groups = image.PerFrameFunctionalGroupsSequence[link.ReferencedFrameNumber - 1]
            image = groups.PlanePositionSequence[0]
        assert frame.PlanePositionSequence[0].ImagePositionPatient == image.ImagePositionPatient


def test_groups_pair_with_segments_by_order_and_the_seg_serves_as_masks(phantom, tmp_path):
    ct = read_ct(save(tmp_path / "scan", slices_of(phantom.hu, phantom.geometry)))
    fluid = 1 * (phantom.lobes == 2) * (np.arange(52) > 34)[:, None]
    masks = {"lungs": phantom.mask(phantom.lungs), "pleura": phantom.mask(fluid)}
    result = analyze(ct, **masks, lesions=phantom.masks["lesions"])
    write_result(result, folder := tmp_path / "out", dicom=True)
    assert_valid(folder)
    segments = pydicom.dcmread(path := folder / "segmentation.dcm").SegmentSequence
    makers = [segment.SegmentAlgorithmType for segment in segments]
    assert makers == 5 * ["AUTOMATIC"] + 3 * ["MANUAL"]
    labels = [segment.SegmentLabel for segment in segments[5:]]
    assert labels == ["Ground glass opacity", "Pleural effusion", "Both lungs"]

    # 3D Slicer reads the report with this program, and loads no empty segment.
    command = [program("tid1500reader"), "--inputDICOM", folder / "measurements.dcm"]
    subprocess.run([*command, "--outputMetadata", tmp_path / "sr.json"], check=True)
    groups = json.loads((tmp_path / "sr.json").read_text())["Measurements"]
    assert [g["TrackingUniqueIdentifier"] for g in groups] == [s.TrackingUID for s in segments]
    effusion = {m["quantity"]["CodeMeaning"]: m["value"] for m in groups[6]["measurementItems"]}
    assert float(effusion["Volume on the left"]) == pytest.approx(
        fluid.sum() * ct.geometry.voxel_ml, abs=1e-3
    )

    again = analyze(ct, **dict.fromkeys(result.masks, path))
    for name, mask in again.masks.items():
        np.testing.assert_array_equal(mask.labels, result.masks[name].labels)


def test_trees_are_segments_with_their_figures_and_serve_as_masks(phantom, tmp_path):
    air, blood = np.zeros((2, *phantom.hu.shape), np.uint8)
    air[20:34, 24, 32], air[19, 24, 16:48], blood[10:26, 24, 46] = 1, 2, 1
    hu = np.select([air > 0, blood > 0], [-990, 20], phantom.hu).astype(np.int16)
    ct = read_ct(save(tmp_path / "scan", slices_of(hu, phantom.geometry)))
    trees = {"airways": phantom.mask(air), "vessels": phantom.mask(blood)}
    result = analyze(ct, **phantom.masks, **trees, bands={"haze": (-700, -300)})
    write_result(result, folder := tmp_path / "out", dicom=True)
    assert_valid(folder)
    content = highdicom.sr.srread(folder / "measurements.dcm").content
    figures = {
        group.tracking_identifier: {m.name.value: m.value for m in group.get_measurements()}
        for group in content.get_volumetric_roi_measurement_groups()
    }
    expected = {
        ("Other bronchi", "118565006"): 32 * ct.geometry.voxel_ml,
        ("Lung vessels", "118565006"): 16 * ct.geometry.voxel_ml,
        ("Both lungs", "AIRWAY_LENGTH"): result.airways.length_mm,
        ("Both lungs", "BV5"): result.vessels.bv5_percent,
        ("Left upper lobe", "VESSEL_VOLUME"): result.vessels.lobes["left_upper"].volume_ml,
        ("Right lower lobe", "HU_-700:-300"): result.lobes["right_lower"].density["haze_percent"],
    }
    assert {key: figures[key[0]][key[1]] for key in expected} == pytest.approx(expected, abs=1e-3)
    again = analyze(ct, **dict.fromkeys(result.masks, folder / "segmentation.dcm"))
    np.testing.assert_array_equal(again.segmentation.airways, air)
    np.testing.assert_array_equal(again.segmentation.vessels, blood)


def test_corrections_a_label_and_what_is_absent_are_declared(phantom, tmp_path):
    ct = read_ct(save(tmp_path / "scan", slices_of(phantom.hu, phantom.geometry)))
    result = analyze(ct, **phantom.masks)
    edit = Edit(first_made_by="network", added_ml=1, removed_ml=0, relabelled_ml=0)
    provenance = result.document.provenance.model_copy(update={"edits": {"lesions": edit}})
    for label, burned_in in ((None, "NO"), ("张伟", "YES")):
        folder = tmp_path / burned_in
        write_result(result.revised(provenance=provenance), folder, dicom=True, label=label)
        assert pydicom.dcmread(folder / "report.dcm").BurnedInAnnotation == burned_in
    segments = pydicom.dcmread(path := folder / "segmentation.dcm").SegmentSequence
    makers = [segment.SegmentAlgorithmType for segment in segments[4:]]
    assert makers == ["MANUAL", "SEMIAUTOMATIC", "MANUAL"]
    # It has no segment of the pleura, and still says that there is none.
    assert not analyze(ct, **phantom.masks | {"pleura": path}).segmentation.pleura.any()


def test_highdicom_reads_frames_that_start_inside_a_byte(phantom, tmp_path):
    box = np.s_[0:36, 0:51, 0:63]
    grid, slices = (
        phantom.geometry.cropped(box),
        slices_of(phantom.hu[box], phantom.geometry.cropped(box)),
    )
    masks = {name: LabelMap(mask.labels[box], grid) for name, mask in phantom.masks.items()}
    write_result(analyze(read_ct(save(tmp_path / "scan", slices)), **masks), tmp_path, dicom=True)
    lobes = highdicom.seg.segread(tmp_path / "segmentation.dcm").get_pixels_by_source_instance(
        [image.SOPInstanceUID for image in slices[4:30]],
        segment_numbers=range(1, 6),
        combine_segments=True,
    )
    np.testing.assert_array_equal(lobes, phantom.lobes[box][4:30])


def test_standard_codes_are_the_standards_and_private_ones_are_distinct():
    concepts = [concept for concept, _ in codes.MEASUREMENTS.values()]
    assert (
        len({each.value for each in concepts})
        == len({each.meaning for each in concepts})
        == len(concepts)
    )
    assert max(len(each.value) for each in concepts) <= 16
    assert max(len(concept.meaning) for concept in concepts) <= 64
    # pydicom's dictionary lacks the code of a chest CT.
    others = [t for t in vars(codes).values() if isinstance(t, Term) and t != codes.CHEST_CT]
    others += [*codes.INVOLVED_SIDES.values(), *(p.term for p in (*AIRWAYS.parts, *VESSELS.parts))]
    for code in (*concepts, *others):
        if code.scheme not in (codes.PRIVATE_SCHEME, "UCUM", "RFC5646"):
            known = Collection(code.scheme)
            names = known.dir(re.split(r"\W", code.meaning)[0])
            assert any(getattr(known, name).value == code.value for name in names), code


def test_pdf_has_two_pages_of_plain_text_and_no_identity(phantom, analysed):
    folder = analysed(
        slices_of(phantom.hu, phantom.geometry, SeriesDescription="<b>&x</para> Zzyzx")
    )
    pages = [page.extract_text() for page in pypdf.PdfReader(folder / "report.pdf").pages]
    assert len(pages) == 2
    assert "3 / 25" in pages[0]
    assert "<b>&x</para> ***" in pages[1]
    assert all("Research use only" in page and "4471902" not in page for page in pages)


def test_dicom_output_needs_dicom_input(phantom_files, run, tmp_path):
    assert (
        "needs DICOM input"
        in run("analyze", *phantom_files, "--dicom", "-o", tmp_path / "out", status=1).err
    )


def test_pdf_sets_east_asian_text_in_a_font_that_has_it(phantom, tmp_path):
    label = "Łódź 张伟 김민수"
    write_result(analyze(phantom.ct, **phantom.masks), tmp_path, pdf=True, label=label)
    fonts = {}

    def visit(words, _matrix, _text_matrix, font, _size):
        fonts.update(dict.fromkeys(words.split(), font and font["/BaseFont"]))

    for page in pypdf.PdfReader(tmp_path / "report.pdf").pages:
        assert label in page.extract_text(visitor_text=visit)
    assert (fonts["张伟"], fonts["김민수"]) == ("/STSong-Light", "/HYGothic-Medium")
    assert "DejaVu" in fonts["Łódź"]
