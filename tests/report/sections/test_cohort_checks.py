"""Confound tests, exclusion rates and scan warnings of a cohort."""

import numpy as np
import pandas as pd
import pytest
from scipy.stats import fisher_exact
from scipy.stats.contingency import association

from adx.cohort.assemble import REASON_DUPLICATE, Cohort
from adx.cohort.schema import build_cohort_table
from adx.cohort.splits import CrossValidation
from adx.cohort.summary import format_cohort_summary
from adx.evaluation import confounds
from adx.evaluation.baselines import predict_reference_baselines
from adx.evaluation.confounds import measure_confounds
from adx.report.sections.cohort_checks import CohortChecks
from adx.scans import Scans

CLASSES = ("CN", "AD")


def make_cohort(subject_count=40, **columns):
    """Return one scan per subject, alternating CN and AD, and cycling through `columns`."""
    return build_cohort_table(
        {"subject": f"s{index}", "session": "1", "path": "a.nii", "label": CLASSES[index % 2]}
        | {name: values[index % len(values)] for name, values in columns.items()}
        for index in range(subject_count)
    )


def list_warnings(table, splits=None):
    return CohortChecks.from_table(table, CLASSES, splits).list_warnings()


@pytest.mark.parametrize(
    ("columns", "name"),
    [
        ({"site": ["a", "b"]}, "Site"),
        ({"scanner": ["GE", ""]}, "Scanner"),
        ({"field_strength": [1.5, 3]}, "Field strength"),
    ],
)
def test_checks_warn_of_a_variable_that_determines_the_label(columns, name):
    (warning,) = list_warnings(make_cohort(**columns))
    assert warning.startswith(f"{name} is associated with the label (Cramér's V 1.00, p < 0.001)")


def test_checks_explain_the_site_reference_when_sites_are_held_out():
    table = make_cohort(site="abcd")
    splits = CrossValidation(folds=2, group="site").make_splits(Cohort(table, CLASSES, ""))
    assert "no test site occurs in training" in list_warnings(table, splits)[0]


@pytest.mark.parametrize("sites", ["aabb", [str(index) for index in range(40)]])
def test_checks_accept_independent_sites(sites):
    assert list_warnings(make_cohort(site=sites)) == []


def test_p_value_agrees_with_fishers_exact_test():
    result = measure_confounds(make_cohort(site="ababababba" + "abbaababba"))["site"]
    assert result.p_value == pytest.approx(fisher_exact(result.scan_counts).pvalue, abs=0.01)


def test_cramers_v_agrees_with_scipy_in_a_large_cohort():
    result = measure_confounds(make_cohort(2000, site="abacbcab"))["site"]
    assert result.cramers_v == pytest.approx(association(result.scan_counts.to_numpy()), abs=0.005)


def test_repeated_visits_do_not_change_p_value():
    table = make_cohort(12, site="ababba")
    single_visit_result, repeated_visit_result = (
        measure_confounds(pd.concat([table] * count, ignore_index=True))["site"] for count in (1, 9)
    )
    assert repeated_visit_result.p_value == single_visit_result.p_value


def test_type_one_error_is_controlled_with_many_small_sites(monkeypatch):
    monkeypatch.setattr(confounds, "PERMUTATION_COUNT", 99)
    rng, table = np.random.default_rng(0), make_cohort()
    p_values = [
        confounds.measure_association(table, pd.Series(rng.integers(15, size=40))).p_value
        for _ in range(60)
    ]
    assert np.mean(np.array(p_values) <= 0.05) <= 0.1


def test_checks_warn_of_unequal_exclusion_rates():
    (warning,) = list_warnings(make_cohort(excluded=["", "registration failed", "", ""]))
    assert "CN 0 of 20 (0%), AD 10 of 20 (50%)" in warning


@pytest.mark.parametrize(
    "reasons",
    [["blank", "blank", "", ""], ["younger than 60", "", "", ""], [REASON_DUPLICATE, "", "", ""]],
)
def test_checks_accept_equal_or_intended_exclusions(reasons):
    assert list_warnings(make_cohort(excluded=reasons)) == []


def test_scan_warnings_are_counted_by_message():
    template = "Slices are {} mm thick. Volumes are biased."
    table = make_cohort(4, warning=[template.format(5), f"{template.format(8.5)} A <b>.", "", ""])
    html = CohortChecks.from_table(table, CLASSES).render_html()
    text = template.format("5 to 8.5")
    assert f"2 of the scans, such as a.nii: {text}" in format_cohort_summary(table, CLASSES)
    assert f'{text}</td><td class="number">2</td>' in html
    assert "A &lt;b&gt;." in html


@pytest.mark.parametrize("columns", [{"scanner": ["GE", ""]}, {"field_strength": [3, np.nan]}])
def test_reference_predicts_the_label_from_an_acquisition_variable(columns):
    table, indices = make_cohort(8, **columns), np.arange(8)
    scans = Scans(
        volumes={},
        rows=indices,
        subjects=table.subject.to_numpy(str),
        labels=indices % 2,
        ages=table.age.to_numpy(),
        classes=CLASSES,
        affine=np.eye(4),
    )
    predictions = predict_reference_baselines(table, scans[indices < 4], scans[indices >= 4], None)
    (name,) = columns
    assert predictions[name].probabilities.argmax(axis=1).tolist() == [0, 1, 0, 1]
