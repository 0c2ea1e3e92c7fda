"""Joining a clinical sheet to a cohort."""

import numpy as np
import pytest
from cohorts import feature_rows, write_rows

from pneumoct.errors import InputError
from pneumoct.io.cohort_columns import ACQUISITION, COLUMNS, MEASUREMENTS
from pneumoct.studies.cohorts.clinical import join_sheet
from pneumoct.studies.cohorts.cohort import load_cohort, read_labelled
from pneumoct.studies.cohorts.columns import ct_columns, join_keys, on_renamed_column
from pneumoct.studies.cohorts.splits import patient_ids
from pneumoct.studies.cohorts.variables import covariates_of, outcome_of


@pytest.fixture
def joined(tmp_path):
    def join(cohort, sheet):
        """Rows have a slash between them."""
        for name, text in {"cohort.csv": cohort, "sheet.csv": sheet}.items():
            (tmp_path / name).write_text(text.replace("/", "\n"))
        return join_sheet(tmp_path / "cohort.csv", tmp_path / "sheet.csv", unmatched="are lost")

    return join


def test_rows_without_a_partner_are_named_by_line_and_never_by_id(joined):
    found = joined(
        "patient/anna/Bert/anna/carl/dora/emil", "Title/Patient ID;CRP/BERT;2/ ANNA ;1/fritz;3/;4"
    )
    assert found.table.texts("crp") == ["1", "2", "1", "", "", ""]
    assert found.remarks == [
        "The clinical sheet is joined by patient, to 3 of 6 rows.",
        "3 row(s) of the table have no partner, and are lost: lines 5 to 7.",
        "2 row(s) of the clinical sheet have no partner: lines 5 to 6.",
    ]


@pytest.mark.parametrize(
    ("ours", "theirs", "values"),
    [
        ("007/012", "12,b/7,a", "ab"),
        ("7/12", "012,b/007,a", "ab"),
        ("007/012", "12.0,b/7.0,a", "ab"),
        ("007/7/1", "7,a/1,b", "-ab"),
        ("7/1", "07,a/007,c/1,b", "-b"),
        ("P007/1", "P7,a/1,b", "-b"),
    ],
)
def test_leading_zeros_match_only_where_nothing_else_could_be_meant(joined, ours, theirs, values):
    cells = joined(f"patient/{ours}", f"patient,x/{theirs}").table.texts("x")
    assert "".join(cell or "-" for cell in cells) == values


@pytest.mark.parametrize("seed", range(5))
def test_the_order_of_the_sheet_and_its_repeated_rows_do_not_matter(joined, seed):
    rng = np.random.default_rng(seed)
    ours, theirs = rng.integers(30, size=40), rng.integers(30, size=60)
    cohort, sheet = "/".join(f"{n:03}" for n in ours), "/".join(f"{n},{n * n}" for n in theirs)
    found = joined(f"patient/{cohort}", f"patient,square/{sheet}")
    assert found.table.texts("square") == [str(n * n) if n in theirs else "" for n in ours]


@pytest.mark.parametrize(
    ("cohort", "sheet", "cause"),
    [
        (
            "patient/anna",
            "patient,CRP/anna,1/Anna,2",
            "line 3: this is the patient of line 2 again",
        ),
        ("patient/anna", "patient,CRP/bert,1", "No patient of sheet.csv is one of cohort.csv"),
        ("patient/anna", "case,CRP/anna,1", "cohort.csv has no 'case' column"),
        ("patient/anna", "id,CRP/anna,1,2", "no column named 'case' or 'patient'"),
        ("case,patient/1,anna/2,bert", "case,patient/1,bert/2,anna", "line 2: .* another patient"),
    ],
)
def test_a_sheet_that_cannot_be_joined_names_the_cause_and_no_patient(joined, cohort, sheet, cause):
    with pytest.raises(InputError, match=cause) as refused:
        joined(cohort, sheet)
    assert "anna" not in str(refused.value).casefold()


def test_case_comes_before_patient_and_either_file_can_say_that_two_cases_are_one_patient(joined):
    table = joined(
        "case,patient/a,a/b,b/c,c/d,c/e,e", "case,patient,x/a,anna,1/b,anna,2/c,,3/d,carl,4/e,,5"
    ).table
    assert table.texts("x") == list("12345")
    assert patient_ids(table) == ["anna", "anna", "carl", "carl", "e"]
    assert "anna" not in str(join_keys(table, None, named=True))
    assert joined("case,patient/a,p", "case,patient,x/scan 1,p,5").table.texts("x") == ["5"]


def test_the_sheet_keeps_its_own_decimal_mark_and_line_numbers(joined):
    table = joined("patient,f,g/a,0.5,1.234/b,0.25,1", "patient;x;y;z/b;2;0,5;?!/a;1,234;1;7").table
    assert (table.numbers("x"), table.numbers("g")) == ([1.234, 2], [1.234, 1])
    with pytest.raises(InputError, match=r"sheet\.csv, line 2: '\?!'"):
        table.where([False, True]).numbers("z")


def test_age_and_sex_overrule_the_headers_where_they_are_filled(joined):
    table = joined("patient,age,sex/a,50,F/b,60,M", "patient,Age,Gender/a,51,NA/b,,f").table
    assert (table.ages_years(), table.sexes()) == ([51, 60], ["female", "female"])


CT_LIKE = ["score", "opacity_percent", "original_glcm_Contrast", "f1", "f20", "path", "settings"]


@pytest.mark.parametrize("features", [0, 3])
def test_no_column_of_the_sheet_is_a_feature_whatever_its_name(tmp_path, features):
    rng = np.random.default_rng(0)
    rows = [row | {"x": rng.normal()} for row in feature_rows(20, features=features)]
    sheet = [{"patient": r["patient"]} | {k: rng.integers(25) for k in CT_LIKE} for r in rows]
    files = write_rows(tmp_path / "cohort.csv", rows), write_rows(tmp_path / "sheet.csv", sheet)
    table, _ = read_labelled(files[0], (), clinical=files[1])
    cohort, alone = load_cohort(table), load_cohort(read_labelled(files[0], ())[0])
    np.testing.assert_equal(cohort.inputs, alone.inputs)
    assert len(cohort.columns) == len(alone.columns) + len(CT_LIKE)
    named, _ = covariates_of(table, CT_LIKE[:3], outcome_of(table, "label")[0])
    assert not any(covariate.measured for covariate in named)
    with pytest.raises(InputError, match="a clinical sheet never do"):
        load_cohort(table, ct_features=["f20"])


@pytest.mark.parametrize("dropped", [[], ["line"]], ids=["a batch's table", "one cut from it"])
def test_measurements_come_from_the_ct_and_protocol_facts_do_not(tmp_path, dropped):
    measured = [*MEASUREMENTS, "right_upper_band_dense_percent"]
    protocol = set(ACQUISITION) - {"age", "sex"}
    rows = [
        dict.fromkeys(COLUMNS, "")
        | {"patient": f"p{n}", "label": n % 2}
        | dict.fromkeys([*measured, *protocol], n + 0.5)
        for n in range(4)
    ]
    table = read_labelled(write_rows(tmp_path / "cohort.csv", rows), ())[0].without(dropped)
    assert ct_columns(table) == set(measured)
    cohort = load_cohort(table, ct_features=["*_hu"])
    assert "mean_hu" in cohort.features
    assert set(cohort.circumstances) == protocol
    assert not set(measured) & set(cohort.columns)


def test_the_sheets_status_is_meant_but_its_notes_and_score_are_set_apart(joined):
    found = joined(
        "case,status,input,line,patient,score,notes/a,ok,,2,p,12,contrast",
        "patient,Status,Score,Notes/p,dead,3,frail",
    )
    cells = {key: column[0] for key, column in found.table.cells.items()}
    assert (cells["status"], cells["score"], cells["notes"]) == ("dead", "12", "contrast")
    assert (cells["clinical_score"], cells["clinical_notes"]) == ("3", "frail")
    assert "'Score' is called 'clinical_score'" in found.remarks[1]
    assert on_renamed_column(found.table, "status") == []
    assert "'clinical_score'" in on_renamed_column(found.table, "score")[0]
    with pytest.raises(InputError, match="Yours of that name is 'clinical_notes'"):
        on_renamed_column(found.table, "Notes")
