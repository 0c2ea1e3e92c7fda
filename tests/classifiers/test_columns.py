from datetime import date

import numpy as np
import pytest
from cohorts import feature_rows, write_rows

from pneumoct.errors import InputError
from pneumoct.io.table import read_table
from pneumoct.studies.cohorts.cohort import load_cohort, read_labelled
from pneumoct.studies.cohorts.leakage import link_duplicates
from pneumoct.studies.cohorts.splits import marked_as_test
from pneumoct.studies.cohorts.variables import covariates_of, outcome_of
from pneumoct.studies.learners.radiomics import Inputs
from pneumoct.studies.learners.settings import RadiomicsSettings
from pneumoct.studies.reports.cohort_table import by_outcome


def cohort_of(tmp_path, rows, **options):
    return load_cohort(read_table(write_rows(tmp_path / "t.csv", rows), ["label"]), **options)


@pytest.mark.parametrize(
    ("name", "value"),
    [
        ("CaseID", lambda n: 9000 + 7 * n),
        ("MRN", lambda n: n**2),
        ("id", lambda n: n or ""),
        ("site_code", lambda n: n % 2),
        ("x", lambda n: n + 1),
        ("admitted", lambda n: 43904 + 3 * n),
        ("admitted", lambda n: 43904.25 + 3 * n),
        ("admitted", lambda n: 20200101 + 100 * (n % 12)),
        ("date_of_birth", lambda n: 15000 + 300 * n),
    ],
)
def test_ids_and_dates_as_numbers_are_audited_and_never_features(tmp_path, name, value):
    cohort = cohort_of(tmp_path, [row | {name: value(n)} for n, row in enumerate(feature_rows())])
    assert name.lower() in set(cohort.columns) - set(cohort.features)


@pytest.mark.parametrize("form", ["%Y-%m-%d", "%d.%m.%Y", "%m/%d/%Y 10:30", "%d-%b-%Y"])
def test_dates_are_audited_in_their_order(tmp_path, form):
    dates = [(28, 1, 2019), (2, 11, 2019), (13, 11, 2019), (1, 3, 2020)]
    rows = [
        row | {"scanned": date(*day[::-1]).strftime(form)}
        for row, day in zip(feature_rows(4), dates, strict=True)
    ]
    assert (np.diff(cohort_of(tmp_path, rows).columns["scanned"]) > 0).all()


def test_dates_that_read_in_two_ways_are_not_guessed_and_not_repeated(tmp_path):
    rows = [row | {"Date of CT": f"{n + 20}/01/15"} for n, row in enumerate(feature_rows(4))]
    cohort = cohort_of(tmp_path, rows)
    assert "date_of_ct" not in cohort.columns | cohort.features
    assert "'Date of CT' can be read in two ways" in cohort.remarks[0]
    assert "/01/15" not in cohort.remarks[0]
    with pytest.raises(InputError, match="holds dates"):
        covariates_of(cohort.table, ["Date of CT"], outcome_of(cohort.table, "label")[0])


CLINICAL = ["CRP", "LDH", "heart_rate_mean", "Ct value", "IL6", "F8", "shape", "SOFA"]


def of_ct_and_inputs(tmp_path, headings, **options):
    """The columns of the step "With radiomics", and all that the model is offered."""
    rng = np.random.default_rng(0)
    rows = [
        row | {name: rng.normal(50, 9) for name in headings} for row in feature_rows(30, features=0)
    ]
    cohort = cohort_of(tmp_path, rows, **options)
    outcome, _ = outcome_of(cohort.table, "label")
    inputs = Inputs.of(cohort, outcome, RadiomicsSettings(), np.arange(30))
    return {name for step in inputs.steps[1:] for name in step.inputs}, set(inputs.names[:-2])


@pytest.mark.parametrize(
    "names",
    [
        ["original_glcm_Contrast", "original_shape_Sphericity"],
        ["wavelet.LLH_glszm_ZoneEntropy", "lesion_original_shape_MeshVolume"],
        ["LLH_glcm_Idm", "GLZLM_SZE"],
        ["Mean", "Skewness", "JointEntropy", "GrayLevelVariance.1"],
        ["feature_1", "feature_2", "feature_3"],
    ],
)
def test_a_clinical_column_never_speaks_for_the_ct(tmp_path, names):
    clinical = [name for name in CLINICAL if name != "F8" or "feature_1" not in names]
    assert of_ct_and_inputs(tmp_path, [*names, *clinical]) == (set(names), set(names))


def test_a_remark_about_radiomics_is_no_feature(tmp_path):
    rows = [
        row | {"a": n / 7, "radiomics": "done"} for n, row in enumerate(feature_rows(features=0))
    ]
    assert "a" in cohort_of(tmp_path, rows).features


def test_columns_of_unknown_origin_are_inputs_but_no_evidence_for_the_ct(tmp_path):
    headings = ["dl_a", "DL b", "score", *CLINICAL]
    assert of_ct_and_inputs(tmp_path, headings) == (set(), set(headings))
    stated = of_ct_and_inputs(tmp_path, headings, ct_features=["dl_*"])
    assert stated == ({"dl_a", "DL b"}, {"dl_a", "DL b"})
    with pytest.raises(InputError, match="matches the `ct_feature` 'deep"):
        of_ct_and_inputs(tmp_path, headings, ct_features=["deep*"])


def test_a_models_input_may_be_empty_throughout(tmp_path):
    assert np.isnan(
        cohort_of(tmp_path, [feature_rows(1)[0] | {"f2": ""}], expected=["f2"]).features["f2"]
    )


def linked(tmp_path, rows):
    cohort = cohort_of(tmp_path, rows)
    return link_duplicates(cohort, outcome_of(cohort.table, "label")[0])


@pytest.mark.parametrize("seed", range(4))
def test_duplicates_whose_labels_conflict_are_named_and_left_out(tmp_path, seed):
    rows = feature_rows(60, seed=seed)
    clash, twin, twice = np.random.default_rng(seed).choice(60, 3, replace=False)
    opposite = {"other": "COVID", "COVID": "other"}
    rows += [
        rows[clash] | {"patient": "x", "label": opposite[rows[clash]["label"]]},
        rows[twin] | {"patient": "y"},
        rows[clash] | {"patient": "z"},
        rows[twice] | {"label": opposite[rows[twice]["label"]]},
    ]
    cohort = linked(tmp_path, rows)
    lines = cohort.table.lines
    assert set(range(2, 66)) - set(lines) == {clash + 2, 62, 64, twice + 2, 65}
    assert f"{clash + 2} and 62 and 64" in cohort.remarks[0]
    assert [(lines[a], lines[b]) for a, b in cohort.duplicates] == [(twin + 2, 63)]
    assert cohort.features["f0"].tolist() == [rows[line - 2]["f0"] for line in lines]


def test_the_cohorts_table_counts_each_patient_once(tmp_path):
    rows = feature_rows(20)
    rows[1]["patient"] = rows[0]["patient"].upper()
    cohort = linked(tmp_path, rows)
    patients, scans, *_ = by_outcome(cohort, outcome_of(cohort.table, "label")[0]).rows
    assert (patients.cells, scans.cells) == (["19", "10", "9"], ["20", "10", "10"])


def test_patients_who_agree_on_yes_or_no_features_are_no_duplicates(tmp_path):
    rows = [
        {k: int(v > 0) if k.startswith("f") else v for k, v in row.items()}
        for row in feature_rows(400)
    ]
    assert linked(tmp_path, rows).duplicates == []


@pytest.mark.parametrize(
    ("negative", "positive"),
    [
        ("covid-", "covid+"),
        ("non-covid pneumonia", "covid-19 pneumonia"),
        ("influenza", "covid pneumonia"),
        ("pcr-negative", "covid"),
        ("0", "1"),
        ("normal", "cancer"),
        ("-1", "1"),
        ("no", "yes"),
        ("false", "true"),
        ("not severe", "severe"),
        ("noncovid", "covid"),
        ("neg", "pos"),
    ],
)
def test_which_class_is_positive(tmp_path, negative, positive):
    table = read_table(
        write_rows(tmp_path / "t.csv", [{"label": negative}, {"label": positive.upper()}]),
        ["label"],
    )
    assert outcome_of(table, "label")[0].names == (negative, positive)


@pytest.mark.parametrize(
    "names",
    [
        ("died", "survived"),
        ("ja", "nein"),
        ("1", "2"),
        ("1", "na"),
        ("mild", "severe"),
        ("non-survivor", "survivor"),
        ("covid survivor", "died"),
        ("nodule", "scar"),
        ("adenocarcinoma", "non-small cell"),
    ],
)
def test_the_alphabet_never_picks_the_positive_class(tmp_path, names):
    table = read_table(write_rows(tmp_path / "t.csv", [{"label": n} for n in names]), ["label"])
    with pytest.raises(InputError, match="Name it with `positive`"):
        outcome_of(table, "label")
    for negative, positive in (names, names[::-1]):
        assert outcome_of(table, "label", positive=positive)[0].names == (negative, positive)


def test_full_width_characters_are_read_as_their_ascii_forms(tmp_path):
    def wide(value):
        return "".join(chr(ord(sign) + 0xFEE0) for sign in str(value))

    rows = feature_rows(8)
    typed = [row | {"f2": wide(row["f2"])} for row in rows]
    typed[0] |= {"label": wide(rows[0]["label"]), "crp": wide("<5.0")}
    typed[1:] = [row | {"crp": 7} for row in typed[1:]]
    cohort = cohort_of(tmp_path, typed, not_features=["crp"])
    assert cohort.features["f2"].tolist() == [row["f2"] for row in rows]
    assert cohort.columns["crp"][0] == 2.5
    assert len(outcome_of(cohort.table, "label")[0].names) == 2


@pytest.mark.parametrize("form", ["({})", "{}-"])
def test_an_accountants_negatives_do_not_lose_a_feature(tmp_path, form):
    rows = [row | {"f2": form.format(1.5) if n % 2 else n} for n, row in enumerate(feature_rows())]
    with pytest.raises(InputError, match=r"line 3: .* in column 'f2' is no number"):
        cohort_of(tmp_path, rows)


def test_a_row_of_totals_is_no_patient(tmp_path):
    rows = [{"patient": name, "stay": n} for n, name in enumerate(("a", "b", "Mean:"))]
    with pytest.raises(InputError, match="line 4: 'Mean:' is no patient"):
        read_labelled(write_rows(tmp_path / "t.csv", rows), (), "stay")


def test_a_subset_and_a_split_are_read_as_a_class_is(tmp_path):
    cells = (("1", "train"), ("1.0", "\uff34est"), ("2", "train"))
    rows = [{"patient": n, "label": n, "arm": a, "split": s} for n, (a, s) in enumerate(cells)]
    table, _ = read_labelled(write_rows(tmp_path / "t.csv", rows), ["arm=1"])
    assert marked_as_test(table).tolist() == [False, True]


def test_a_minus_beside_plus_signs_is_a_class(tmp_path):
    rows = [{"patient": n, "pcr": cell} for n, cell in enumerate(("-", "+", "++", "NA"))]
    table, _ = read_labelled(write_rows(tmp_path / "t.csv", rows), (), "PCR")
    outcome = outcome_of(table, "PCR")[0]
    assert (outcome.column, outcome.names) == ("PCR", ("+", "++", "-"))


def test_a_pyradiomics_feature_named_as_a_covariate_comes_from_the_ct(tmp_path):
    rows = [row | {"original_glcm_Id": row["f2"], "crp": row["f3"]} for row in feature_rows()]
    table = cohort_of(tmp_path, rows).table
    found, _ = covariates_of(table, ["original_glcm_Id", "crp"], outcome_of(table, "label")[0])
    assert [covariate.measured for covariate in found] == [True, False]


def test_a_class_in_two_spellings_is_refused(tmp_path):
    rows = [{"label": cell} for cell in ("covid", "non covid", "Non-COVID.")]
    with pytest.raises(InputError, match="'non covid' and 'non-covid"):
        outcome_of(cohort_of(tmp_path, rows).table, "label")
