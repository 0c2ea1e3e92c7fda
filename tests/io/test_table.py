import math

import openpyxl
import pytest

from pneumoct import InputError
from pneumoct.io.table import read_table
from pneumoct.io.table_writer import csv_text
from pneumoct.train.masks.cases import read_cases

CLEAN = "patient,ct,weight,age,sex\n007,scans/é 1.nii,0.5,48,F\n8,scans/2.nii,1.25,0.5,M\n"
EXPECTED = (["007", "8"], ["é 1.nii", "2.nii"], [0.5, 1.25], [48, 0.5], ["female", "male"])


@pytest.fixture
def folder(tmp_path):
    (tmp_path / "scans").mkdir()
    for name in EXPECTED[1]:
        (tmp_path / "scans" / name).touch()
    return tmp_path


def content(path):
    table = read_table(path, ("patient", "path"))
    names = [found.name for found in table.paths("path")]
    return table.texts("patient"), names, table.numbers("weight"), table.ages_years(), table.sexes()


def written(folder, text, encoding="utf-8"):
    (folder / "table.csv").write_bytes(text.encode(encoding))
    return folder / "table.csv"


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16", "cp1252"])
@pytest.mark.parametrize(
    "text",
    [
        CLEAN,
        CLEAN.replace(",", "\t").replace("\n", "\r\n"),
        "Cohort, March;;\n;;\nPatient ID;CT;Weight;Age;Gender;\n007;scans\\é "
        "1.nii;0,5;048Y;female;\n;;;;;\n"
        '8; "scans/2.nii" ;1,25;006M;m;\n\n',
        'sep=,\nPATIENT, CT, WEIGHT, AGE, SEX\n007,scans/é 1.nii,"0,5",48.0,f\n'
        '8,scans/2.nii,"1,250","0,5",Male',
    ],
    ids=["clean", "tabs", "excel", "quoted commas"],
)
def test_tables_as_people_save_them(folder, text, encoding):
    assert content(written(folder, text, encoding)) == EXPECTED


def test_workbook_with_a_title_and_formatted_ids(folder):
    book = openpyxl.Workbook()
    book.active.append(["Read me first"])
    sheet = book.create_sheet()
    for row in (
        ["Cohort"],
        [],
        ["Patient", "CT", "Weight", "Age", "Sex"],
        [7, "scans/é 1.nii", 0.5, 48, "F"],
    ):
        sheet.append(row)
    sheet.append([8.0, "scans/2.nii", 1.25, "006M", "M"])
    sheet["A4"].number_format = "000"
    book.save(folder / "table.xlsx")
    assert content(folder / "table.xlsx") == EXPECTED
    book.copy_worksheet(sheet)
    book.save(folder / "table.xlsx")
    with pytest.raises(InputError, match="2 sheets"):
        content(folder / "table.xlsx")


def test_grouped_and_missing_numbers(folder):
    table = read_table(written(folder, "a;b\n1.234,5;x\nNA;x\n\u22122.000;x\n1,5E-3;x"), ["a"])
    assert table.numbers("a") == pytest.approx([1234.5, math.nan, -2000, 0.0015], nan_ok=True)


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        (CLEAN.replace("patient", "subject"), "no column named 'patient'"),
        (
            CLEAN.replace("0.5,48", '"1,250",48').replace("1.25,0.5", "1,2"),
            "line 2.*decimal mark or a thousands",
        ),
        (CLEAN.replace("1.25", "heavy"), "line 3: 'heavy'"),
        (CLEAN.replace("1.25", "1,25"), "line 3: more cells"),
        (CLEAN.replace("2.nii", "3.nii"), "line 3: scans/3.nii does not exist"),
        (CLEAN.replace(",M", ",1"), "line 3: '1' in column 'sex'"),
        (CLEAN.replace("age", "Weight"), "two columns"),
        (CLEAN.replace(",F", ',"F'), "swallows whole rows"),
        ("patient,ct\n", "no rows"),
        ("", "no column"),
    ],
)
def test_unclear_tables_name_the_cause(folder, text, cause):
    with pytest.raises(InputError, match=cause):
        content(written(folder, text))


@pytest.mark.parametrize(
    ("rows", "cause"),
    [
        ("P1,0,scans/2.nii\np1,1,scans/é 1.nii", "another fold"),
        ("a,0,scans/2.nii\nb,1,scans/2.nii", "two patients"),
    ],
)
def test_nothing_stands_on_both_sides_of_a_split(folder, rows, cause):
    with pytest.raises(InputError, match=cause):
        read_cases(written(folder, f"patient,fold,ct\n{rows}"), needs="path")


def test_folds_are_dealt_by_patient_where_none_are_given(folder):
    for index in range(24):
        (folder / str(index)).touch()
    rows = "".join(f"p{index % 8},{index}\n" for index in range(24))
    cases = read_cases(written(folder, f"patient,ct\n{rows}"), needs="path")
    assert len({(case.patient, case.fold) for case in cases}) == 8
    assert sorted(case.fold for case in cases) == sorted([0, 1, 2, 3] * 6)


@pytest.mark.parametrize("header", ["path,lungs,lesions", "CT,Lung,Lesion"])
def test_manifests_share_their_column_names(folder, header):
    manifest = written(folder, f"patient,{header}\na,scans/2.nii,scans/é 1.nii,none")
    assert list(read_table(manifest, ["path"]).headings) == ["patient", "path", "lungs", "lesions"]
    (case,) = read_cases(manifest, needs="path")
    assert (case.ct.name, case.lung.name, case.lesion_free) == ("2.nii", "é 1.nii", True)


def test_clinical_columns_are_not_taken_for_files(folder):
    manifest = written(folder, "patient,path,Ct,lung,lesion\na,scans/2.nii,24.5,left,nodule")
    assert list(read_table(manifest, ["path"]).headings)[1:] == ["path", "ct", "lung", "lesion"]
    assert read_table(written(folder, "patient,Ct\na,24.5"), ["patient"]).numbers("ct") == [24.5]


def test_written_text_is_no_formula():
    assert (
        csv_text([{"=a": "=cmd()", "b": -1.5, "c": " @x", "d": None}])
        == "'=a,b,c,d\n'=cmd(),-1.5,' @x,\n"
    )


def test_an_age_that_may_end_in_a_sex_is_refused(tmp_path):
    (path := tmp_path / "cases.csv").write_text("path,age\na,006M\nb,6 months\nc,48M\n")
    with pytest.raises(InputError, match="line 4: '48M'"):
        read_table(path, ("path",)).ages_years()
