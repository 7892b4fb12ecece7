"""Timing of clinical visits: the visit nearest to a scan, and the follow-up after it."""

import math
from collections import defaultdict

import pandas as pd

from adx.cohort.diagnoses import AD, CN, MCI, derive_stages
from adx.cohort.identifiers import make_subject_key, parse_session_day
from adx.tabular.reader import TableRecord

REASON_NO_ASSESSMENT = "no assessment near the scan"


def assign_visit_days(records: list[TableRecord]) -> None:
    """Set each record's `day` in place from `day`, `date` or a session such as `m06`.

    Each subject uses the one source that has the fewest missing values in their records.
    """
    visits_by_subject = defaultdict(list)
    for record in records:
        visits_by_subject[make_subject_key(record["subject"])].append(record)
    for visits in visits_by_subject.values():
        sources = [[visit.get(name) for visit in visits] for name in ("day", "date")]
        sources.append([parse_session_day(visit.get("session", "")) for visit in visits])
        days = min(sources, key=lambda source: source.count(None))
        for visit, day in zip(visits, days, strict=True):
            visit["day"] = day


def find_nearest_visits(scans: pd.DataFrame, visits: pd.DataFrame, window: int) -> pd.DataFrame:
    """Return each scan's nearest visit of the same subject, on the index of `scans`.

    Of two equally near visits the earlier is used, and of two rows for one day the first.

    Args:
        scans: Rows with `subject` and `day`.
        visits: Rows with `subject` and `day`.
        window: The maximum distance in days. A scan with no visit within it gets missing values.
    """
    timelines = defaultdict(list)
    for index, subject, day in zip(visits.index, visits.subject, visits.day, strict=True):
        timelines[subject].append((day, index))
    indices = []
    for subject, scan_day in zip(scans.subject, scans.day, strict=True):
        gaps = [(abs(day - scan_day), day, index) for day, index in timelines[subject]]
        indices.append(min((gap for gap in gaps if gap[0] <= window), default=(0, 0, -1))[2])
    return visits.reindex(indices).set_axis(scans.index)


def add_follow_up_columns(scans: pd.DataFrame, visits: pd.DataFrame) -> pd.DataFrame:
    """Return `scans` with the columns `days_to_dementia` and `days_without_dementia`.

    They are the days from the scan to the first later visit with AD, and to the last visit before
    that one. A diagnosis of another disorder ends the follow-up.

    Args:
        scans: Rows with `subject` and `day`.
        visits: Rows with `subject`, `day`, `diagnosis` and `cdr`.
    """
    staged = visits[["subject", "day"]].assign(stage=derive_stages(visits)).dropna(subset="day")
    timelines = defaultdict(list)
    for subject, day, stage in staged.sort_values(["day", "stage"]).itertuples(index=False):
        timelines[subject].append((day, stage))

    def measure_follow_up(subject: str, scan_day: float) -> tuple[float, float]:
        days_without_dementia = 0.0
        for day, stage in timelines[subject]:
            if stage and day > scan_day:
                if stage not in (CN, MCI):
                    return day - scan_day if stage == AD else math.nan, days_without_dementia
                days_without_dementia = day - scan_day
        return math.nan, days_without_dementia

    follow_ups = list(map(measure_follow_up, scans.subject, scans.day))
    return scans.assign(
        days_to_dementia=[days for days, _ in follow_ups],
        days_without_dementia=[days for _, days in follow_ups],
    )
