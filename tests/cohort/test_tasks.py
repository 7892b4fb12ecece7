"""Tests of the tasks that assign class labels."""

import pytest

from adx.cohort.tasks import REASON_NO_DIAGNOSIS, REASON_OUTSIDE_TASK
from adx.errors import InputError
from tests.support.cohort_choices import CONF_DIRECTORY, list_outcomes, load_table_cohort

SUBJECTS_CSV = """subject,path,diagnosis,cdr
1,a.nii,,0
2,b.nii,,0.5
3,c.nii,,2
4,d.nii,smc,0.5
5,e.nii,LMCI,
6,f.nii,Patient,
7,g.nii,FTD,1
"""
CUSTOM_LABELS_CSV = "subject,path,diagnosis\n1,a.nii,ADHD\n2,b.nii,Control\n3,c.nii,adhd\n4,d.nii,"
UNSTAGED_REASONS = [REASON_NO_DIAGNOSIS, REASON_OUTSIDE_TASK]


@pytest.mark.parametrize(
    ("task", "options", "classes", "expected"),
    [
        ("ad_vs_cn", {}, "CN AD", ["CN", "AD", "AD", "CN", REASON_OUTSIDE_TASK]),
        (
            "ad_vs_cn",
            {"cdr_05": "mci"},
            "CN AD",
            ["CN", REASON_OUTSIDE_TASK, "AD", "CN", REASON_OUTSIDE_TASK],
        ),
        ("three_class", {}, "CN MCI AD", ["CN", "MCI", "AD", "CN", "MCI"]),
        ("ad_vs_rest", {}, "rest AD", ["rest", "rest", "AD", "rest", "rest"]),
        ("mci_vs_rest", {}, "rest MCI", ["rest", "MCI", "rest", "rest", "MCI"]),
        ("cn_vs_rest", {}, "CN rest", ["CN", "rest", "rest", "CN", "rest"]),
    ],
)
def test_diagnosis_takes_precedence_over_cdr(tmp_path, task, options, classes, expected):
    cohort = load_table_cohort(tmp_path, SUBJECTS_CSV, task, options)
    assert cohort.classes == tuple(classes.split())
    assert list_outcomes(cohort) == [REASON_NO_DIAGNOSIS] * 3 + expected[3:] + UNSTAGED_REASONS
    assert "SMC counts as CN" in cohort.labeling_rule
    cdr_only_csv = SUBJECTS_CSV.partition("4,d.nii")[0]
    assert list_outcomes(load_table_cohort(tmp_path, cdr_only_csv, task, options)) == expected[:3]


def test_cdr_stages_merge_high_ratings(tmp_path):
    cohort = load_table_cohort(tmp_path, SUBJECTS_CSV, "cdr_stages")
    assert cohort.classes == ("CDR0", "CDR0.5", "CDR1+")
    assert list_outcomes(cohort) == [*cohort.classes, "CDR0.5", "no CDR", "no CDR", "CDR1+"]


def test_labels_task_merges_case_variants(tmp_path):
    cohort = load_table_cohort(tmp_path, CUSTOM_LABELS_CSV, "labels")
    assert cohort.classes == ("Control", "ADHD")
    assert list_outcomes(cohort) == ["ADHD", "Control", "ADHD", REASON_NO_DIAGNOSIS]


def test_labels_task_sorts_the_configured_positive_class_last(tmp_path):
    cohort = load_table_cohort(tmp_path, CUSTOM_LABELS_CSV, "labels", {"positive": "control"})
    assert cohort.classes == ("ADHD", "Control")


def test_labels_task_rejects_an_unknown_positive_class(tmp_path):
    with pytest.raises(InputError, match="ADHD, Control"):
        load_table_cohort(tmp_path, CUSTOM_LABELS_CSV, "labels", {"positive": "AD"})


@pytest.mark.parametrize(
    ("diagnoses_by_month", "expected"),
    [
        ({12: "MCI", 24: "AD"}, "pMCI"),
        ({38: "AD"}, "pMCI"),
        ({34: "MCI"}, "sMCI"),
        ({36: "MCI", 60: "AD"}, "sMCI"),
        ({24: "MCI"}, "follow-up too short"),
        ({24: "MCI", 48: ""}, "follow-up too short"),
        ({24: "MCI", 60: "AD"}, "follow-up too short"),
        ({24: "FTD", 48: "MCI"}, "follow-up too short"),
    ],
)
def test_conversion_label_uses_visits_without_scans(tmp_path, diagnoses_by_month, expected):
    visits = "".join(
        f"1,m{month},,{diagnosis}\n" for month, diagnosis in diagnoses_by_month.items()
    )
    text = f"subject,session,path,diagnosis\n{visits}1,bl,a.nii,MCI"
    assert list_outcomes(load_table_cohort(tmp_path, text, "mci_conversion"))[0] == expected


def test_conversion_needs_dates_unless_the_label_is_stated(tmp_path):
    text = "subject,path,diagnosis\n1,a.nii,pMCI\n2,b.nii,MCI\n3,c.nii,AD"
    outcomes = list_outcomes(load_table_cohort(tmp_path, text, "mci_conversion"))
    assert outcomes == ["pMCI", "no visit date", REASON_OUTSIDE_TASK]


@pytest.mark.parametrize(
    "task", sorted(path.stem for path in (CONF_DIRECTORY / "task").glob("*.yaml"))
)
def test_scan_without_clinical_data_is_unlabeled(tmp_path, task):
    cohort = load_table_cohort(tmp_path, "subject,path,diagnosis,cdr\n1,a.nii,n/a,", task)
    assert cohort.table.label[0] == ""
    assert cohort.table.excluded[0] in (REASON_NO_DIAGNOSIS, "no CDR")


@pytest.mark.parametrize(
    "classes",
    [
        *[("non-AD", "AD"), ("stable", "progressive"), ("non-converter", "converter")],
        *[("unimpaired", "impaired"), ("amyloid-", "amyloid+"), ("sMCI", "pMCI"), ("-1", "1")],
    ],
)
def test_labels_task_infers_the_positive_class(tmp_path, classes):
    text = "subject,path,diagnosis\n1,a.nii,{1}\n2,b.nii,{0}".format(*classes)
    cohort = load_table_cohort(tmp_path, text, "labels")
    assert cohort.classes == classes
    assert f" {classes[1]} is the positive class" in cohort.labeling_rule
