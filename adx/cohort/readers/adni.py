"""Reader for `data=adni1`, `adni` and `adni_fmri`: ADNI archive images and clinical tables."""

import math
import re
from collections import defaultdict
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from pathlib import Path
from typing import ClassVar, Literal

import pandas as pd

from adx.cohort.readers import adni_tables, scanners
from adx.cohort.readers.adni_images import find_images, is_bold, is_t1
from adx.cohort.readers.adni_tables import ADNIMERGE, COLLECTION, DXSUM, IMAGE_LIST, PTDEMOG
from adx.cohort.readers.discovery import DirectoryListing, DownloadReader, TableSet
from adx.cohort.readers.merge import attach_t1_scans, join_scans_with_rows
from adx.cohort.readers.sidecars import SidecarIndex
from adx.cohort.schema import build_cohort_table, exclude_scans
from adx.cohort.visits import REASON_NO_ASSESSMENT, add_follow_up_columns, find_nearest_visits
from adx.constraints import NonNegativeInt, PositiveFloat
from adx.tabular.dates import DAYS_PER_YEAR, format_iso_date
from adx.tabular.reader import TableRecord

REASON_NOT_T1 = "not a T1 scan"
REASON_NOT_BOLD = "not a resting-state run"
REASON_FOLLOW_UP_SCAN = "follow-up scan, which needs DXSUM or ADNIMERGE"

_GROUP_SOURCE = "Group"
_SAME_VISIT_DAYS = 60  # DXSUM and ADNIMERGE take a visit's date from different forms.
_VISIT_FIELDS = ["phase", "image", "birth", "diagnosis_from"]
_XML_FILE = re.compile(r"ADNI_.+_I(\d+)\.xml")


@dataclass(frozen=True, kw_only=True)
class AdniReader(DownloadReader):
    """Reader of T1 scans or resting-state runs from any ADNI phase.

    Attributes:
        window: Maximum interval in days between a scan and the clinical visit that labels it.
        phases: Phases to include; None includes all.
        field_strength: Field strength to include, in tesla; None includes all.
        keep_unknown: Whether a scan of unknown phase or field strength passes these filters.
    """

    window: NonNegativeInt
    phases: list[Literal["ADNI1", "ADNIGO", "ADNI2", "ADNI3", "ADNI4", "TEAM"]] | None
    field_strength: PositiveFloat | None
    keep_unknown: bool

    has_bold: ClassVar[bool] = True
    download_instructions: ClassVar[str] = (
        "Apply for access at https://adni.loni.usc.edu. In the archive (https://ida.loni.usc.edu) "
        'download an image collection, for data=adni1 the shared "ADNI1:Screening 1.5T" as NIfTI '
        "and for data=adni_fmri one of resting-state fMRI, and unpack every zip. Download the "
        "collection's CSV file too and, for diagnoses at later visits, the study table ADNIMERGE "
        "or DXSUM."
    )

    def find_scans(self, listing: DirectoryListing) -> list[TableRecord]:
        images = list(find_images(listing))
        scans = [image for image in images if self._is_requested(image["series"])]
        if self.modality == "bold":
            t1_scans = (image for image in images if is_t1(image["series"]))
            scans = attach_t1_scans(scans, t1_scans, "day")
        reason = REASON_NOT_BOLD if self.modality == "bold" else REASON_NOT_T1
        other_images = [image for image in images if not self._is_requested(image["series"])]
        return scans and scans + [image | {"excluded": reason} for image in other_images]

    def add_metadata(self, scans: list[TableRecord], listing: DirectoryListing) -> pd.DataFrame:
        tables = TableSet(listing, COLLECTION, ADNIMERGE, DXSUM, PTDEMOG, IMAGE_LIST)
        subjects = {scan["subject"] for scan in scans}
        if tables.files[COLLECTION]:
            rows = adni_tables.read_collections(tables, subjects)
            scans = join_scans_with_rows(scans, rows, lambda row: row.get("image"))
        _add_scanner_fields(scans, tables)
        for row in scans:
            row["site"] = row["subject"][:3]
            row["session"] = format_iso_date(row["day"]) if "day" in row else ""
        defaults = {"phase": "", "series": "", "image": math.nan, "days_since_enrollment": math.nan}
        table = build_cohort_table(defaults | row for row in scans)
        table = exclude_scans(table, table.day.isna() & (table.path != ""), "no scan date")
        if tables.files[ADNIMERGE] or tables.files[DXSUM]:
            table = self._merge_visits(table, adni_tables.read_visits(tables, subjects))
        else:
            table = self._limit_group_to_enrollment(table)
        rows = adni_tables.read_subject_rows(tables, PTDEMOG, subjects)
        table = _complete_demographics(table, build_cohort_table(rows))
        table = table[(table.path != "") | table.series.map(self._is_requested)]
        return self._apply_filters(table).drop(columns=["image", "days_since_enrollment"])

    def describe_provenance(self, table: pd.DataFrame) -> str:
        sources = sorted(set(table.diagnosis_from) - {""})
        if sources == [_GROUP_SOURCE]:
            rule = (
                "The diagnosis is the collection's Group, set at enrollment, as neither ADNIMERGE "
                f"nor DXSUM was found; it labels scans up to {self.window} days after enrollment."
            )
        else:
            rule = (
                f"The diagnosis is that of the nearest visit within {self.window} days in "
                f"{' or '.join(sources) or 'the clinical tables'}; dementia counts as AD unless "
                "DXSUM records another cause."
            )
        return f"{rule} {super().describe_provenance(table)}".strip()

    def _is_requested(self, series: str) -> bool:
        return is_bold(series) if self.modality == "bold" else is_t1(series)

    def _limit_group_to_enrollment(self, table: pd.DataFrame) -> pd.DataFrame:
        """Exclude scans acquired over `window` days after enrollment, when Group may be outdated.

        The enrollment date is derived from the subject's visit codes, or else its earliest series.
        """
        enrollment_days = table.day - table.days_since_enrollment.replace(math.inf, math.nan)
        has_codes = table.days_since_enrollment.notna().groupby(table.subject).transform("any")
        enrollment_days = enrollment_days.where(has_codes, table.day)
        elapsed_days = table.day - enrollment_days.groupby(table.subject).transform("min")
        is_follow_up = ~(elapsed_days <= self.window) & (table.path != "")
        return exclude_scans(table, is_follow_up, REASON_FOLLOW_UP_SCAN).assign(
            diagnosis=table.diagnosis.mask(is_follow_up, ""),
            diagnosis_from=_GROUP_SOURCE,
            days_to_dementia=math.nan,
            days_without_dementia=math.nan,
        )

    def _merge_visits(self, table: pd.DataFrame, rows: list[TableRecord]) -> pd.DataFrame:
        """Replace the enrollment values by those of the clinical visit nearest to each scan."""
        visits = build_cohort_table(rows)
        visits = visits.reindex(columns=visits.columns.union(_VISIT_FIELDS))
        assessed = visits[visits.diagnosis != ""]
        is_dxsum = assessed.diagnosis_from == DXSUM.title
        in_dxsum = find_nearest_visits(assessed, assessed[is_dxsum], _SAME_VISIT_DAYS).day.notna()
        assessed = assessed[is_dxsum | ~in_dxsum]
        nearest = find_nearest_visits(table, assessed, self.window)
        phase = find_nearest_visits(table, visits.dropna(subset="phase"), self.window).phase
        table = table.assign(
            diagnosis=nearest.diagnosis.fillna(""),
            diagnosis_from=nearest.diagnosis_from.astype(object).fillna(""),
            age=_compute_ages(table, visits).fillna(table.age),
            phase=table.phase.where(table.phase != "", phase.astype(object).fillna("")),
            field_strength=table.field_strength.fillna(self._find_field_strengths(table, visits)),
        )
        is_unassessed = (table.diagnosis == "") & (table.path != "")
        table = exclude_scans(table, is_unassessed, REASON_NO_ASSESSMENT)
        return add_follow_up_columns(_complete_demographics(table, visits), assessed)

    def _find_field_strengths(self, table: pd.DataFrame, visits: pd.DataFrame) -> pd.Series:
        """Return each scan's field strength from ADNIMERGE, which records one image per visit.

        ADNI1 scanned some subjects at both strengths, so there it applies to that image's day only.
        """
        nearest = find_nearest_visits(table, visits.dropna(subset="field_strength"), self.window)
        same_day = (nearest.image == table.image).groupby([table.subject, table.session])
        return nearest.field_strength.where((nearest.phase != "ADNI1") | same_day.transform("any"))

    def _apply_filters(self, table: pd.DataFrame) -> pd.DataFrame:
        filters = {
            "phase": (table.phase.where(table.phase != ""), self.phases),
            "field strength": (table.field_strength, self.field_strength and [self.field_strength]),
        }
        for name, (values, allowed) in filters.items():
            if allowed:
                is_mismatch = values.notna() & ~values.isin(allowed)
                is_unknown = values.isna() & (not self.keep_unknown)
                table = exclude_scans(table, is_mismatch, f"another {name}")
                table = exclude_scans(table, is_unknown, f"{name} unknown")
        return table


def _add_scanner_fields(scans: list[TableRecord], tables: TableSet) -> None:
    """Complete `scanner` and `field_strength` in place for the scans that are not excluded.

    The sources, by decreasing priority, are image lists, XML files, sidecars and DICOM headers.
    """
    image_lists = (file.read_records(IMAGE_LIST.schema) for file in tables.files[IMAGE_LIST])
    row_by_image = {row["image"]: row for rows in image_lists for row in rows if "image" in row}
    xml_paths = defaultdict(list)
    for path, match in tables.listing.match_files(_XML_FILE):
        xml_paths[int(match[1])].append(Path(path))
    sidecars = SidecarIndex()

    def complete_scan(scan: TableRecord) -> None:
        metadata = sidecars.read_metadata(scan["path"])
        for xml_path in xml_paths.get(scan.get("image", -1), []):
            metadata |= scanners.read_xml_metadata(xml_path)
        metadata |= row_by_image.get(scan.get("image"), {})
        scan |= scanners.get_scanner_fields(metadata) | scan
        slice_names = tables.listing.files.get(scan["path"])
        if slice_names and not {"scanner", "field_strength"} <= scan.keys():
            name = max(slice_names, key=lambda name: name.lower().endswith(".dcm"))
            header = scanners.read_dicom_metadata(Path(scan["path"], name))
            scan |= scanners.get_scanner_fields(header) | scan

    included = [scan for scan in scans if "path" in scan and "excluded" not in scan]
    with ThreadPoolExecutor() as executor:
        list(executor.map(complete_scan, included))


def _compute_ages(table: pd.DataFrame, records: pd.DataFrame) -> pd.Series:
    """Return each scan's age in years, from the first `birth` day in its subject's records."""
    births = records.reindex(columns=["birth"]).birth.astype(float).groupby(records.subject).first()
    return ((table.day - table.subject.map(births)) / DAYS_PER_YEAR).round(2)


def _complete_demographics(table: pd.DataFrame, records: pd.DataFrame) -> pd.DataFrame:
    """Return `table` with missing ages and sexes taken from the subjects' `records`."""
    sex_by_subject = records[records.sex != ""].groupby("subject").sex.first().to_dict()
    sexes = table.subject.map(lambda subject: sex_by_subject.get(subject, ""))
    ages = table.age.fillna(_compute_ages(table, records))
    return table.assign(age=ages, sex=table.sex.where(table.sex != "", sexes))
