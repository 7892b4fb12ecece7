"""Discovery, classification and ranking of the series in an ADNI archive download, by path."""

import os
import re
from collections.abc import Iterator
from functools import cache

from adx.cohort.readers.discovery import DirectoryListing
from adx.tabular.dates import parse_iso_date
from adx.tabular.reader import TableRecord

SUBJECT_ID_PATTERN = r"\d{3}_S_\d{4,5}"

_DIRECTORY = re.compile(
    rf".*/(?P<subject>{SUBJECT_ID_PATTERN})/(?P<description>[^/]+)/(?P<date>\d{{4}}-\d\d-\d\d)[^/]*"
    r"(?:/(?:I(?P<image>\d+)|S\d+))?"
)
_FILE = re.compile(
    rf"ADNI_(?P<subject>{SUBJECT_ID_PATTERN})_(?P<description>.+)_S\d+_I(?P<image>\d+)\.[a-zA-Z.]+"
)
_VOLUME_SUFFIXES = (".nii", ".nii.gz", ".mgz", ".hdr", ".img")
_METADATA_SUFFIXES = (".xml", ".json", ".txt", ".csv", ".db", ".ini")

_T1 = re.compile(r"mp.?rage|spgr|^(mr )?(mpr|mt1)\b|^(?=.*\bt1w?\b).*\b(3d|sag|tfe\b)")
_OTHER_CONTRAST = re.compile(r"flair|\b(t2|pd|dti|dwi|asl|gad|post|map|t?se)\b")
_AUXILIARY = re.compile(r"mask|\bloc\b|locali[sz]er|scout|survey|calibration|field ?map|phantom")
_BOLD = re.compile(r"rs ?fmri|fcmri|resting ?state")
_DERIVED_BOLD = re.compile(r"moco|sbref|physio")

# (pattern, whether a match is preferred), in decreasing order of priority.
_RANKING_RULES = (
    (r"(?<!^mr) mpr\b|re?format|registered|\b(tra|cor)$", False),  # Resampled copies.
    (r"\bnd\b", False),  # Siemens' copy without distortion correction.
    (r"scaled 2", True),
    (r"scaled", True),
    (r"\bn3m?\b", True),
    (r"b1 correction", True),
    (r"gradwarp|dis3d", True),
    (r"\b[mh]b\d?\b|multi ?band|hyper ?band", False),
    (r"\bcs\b|compressed|\brev(erse)?\b", False),  # Compressed sensing; reversed phase encoding.
    (r"repe|rep\b|\brpt\b|\b2nd\b|mpr r\b", False),
    (r"mp.?rage|spgr", True),
)
_ACCELERATED = r"accel|grappa|sens|\bp2\b"
_ADNI3_START_DATE = "2016-10-01"


def parse_image_path(directory: str, name: str) -> TableRecord:
    """Return the `subject`, `description`, `date` and `image` id that a path encodes, if any.

    Args:
        directory: The file's directory. It takes precedence, except for the image id.
        name: The file name.
    """
    fields: TableRecord = {}
    for match in (_DIRECTORY.fullmatch(directory.replace(os.sep, "/")), _FILE.fullmatch(name)):
        for key, text in (match.groupdict() if match else {}).items():
            if text and (key == "image" or key not in fields):
                fields[key] = int(text) if key == "image" else text
    return fields


def find_images(listing: DirectoryListing) -> Iterator[TableRecord]:
    """Yield a record per image file or directory of slices, with its description as `series`."""
    for directory, names in listing.files.items():
        volumes = [name for name in names if name.endswith(_VOLUME_SUFFIXES)]
        paths = {f"{directory}{os.sep}{re.sub(r'[.]hdr$', '.img', name)}": name for name in volumes}
        if first_slice := next((name for name in names if name.lower().endswith(".dcm")), None):
            paths[directory] = first_slice
        elif not volumes and not all(name.endswith(_METADATA_SUFFIXES) for name in names):
            paths[directory] = ""  # DICOM files without a suffix, or a PET format.
        for path, name in paths.items():
            if scan := parse_image_path(directory, name):
                series, date = scan.pop("description"), scan.pop("date", "")
                if (day := parse_iso_date(date)) is not None:
                    scan["day"] = day
                preference = rank_series(series, date) * 10**12 - scan.get("image", 0)
                yield scan | {"path": path, "series": series, "preference": preference}


@cache
def is_t1(description: str) -> bool:
    """Return whether a series description, from a table or a path, denotes a T1 volume."""
    text = _normalize_description(description)
    return bool(_T1.search(text)) and not (_OTHER_CONTRAST.search(text) or _AUXILIARY.search(text))


@cache
def is_bold(description: str) -> bool:
    """Return whether a series description denotes an original resting-state run."""
    text = _normalize_description(description)
    return bool(_BOLD.search(text)) and not (_DERIVED_BOLD.search(text) or _AUXILIARY.search(text))


@cache
def rank_series(description: str, date: str) -> int:
    """Return a rank that is lowest for the primary, most corrected series of a visit.

    Args:
        description: The series description.
        date: The ISO acquisition date. The accelerated T1 is the primary one from ADNI3 on,
            and a variant before.
    """
    text = _normalize_description(description)
    rules = [*_RANKING_RULES, (_ACCELERATED, date >= _ADNI3_START_DATE)]
    penalties = [bool(re.search(pattern, text)) != is_preferred for pattern, is_preferred in rules]
    return sum(penalty << bit for bit, penalty in enumerate(reversed(penalties)))


def _normalize_description(description: str) -> str:
    return re.sub(r"[\W_]+", " ", description).strip().lower()
