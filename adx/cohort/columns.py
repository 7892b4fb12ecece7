"""Column specifications that several table formats use, with their accepted headers."""

from adx.cohort.identifiers import normalize_subject_id
from adx.tabular import parsers
from adx.tabular.reader import ColumnSpec

# "id" is omitted: it often numbers scans, which would leak a subject into the test set.
SUBJECT_COLUMN = ColumnSpec(
    ["subject", "subject_id", "participant_id", "participant", "patient_id", "PTID", "patient"],
    normalize_subject_id,
    verbatim=True,
)
SESSION_COLUMN = ColumnSpec(["session", "session_id", "visit"])
AGE_COLUMN = ColumnSpec(
    ["age", "age_at_scan", "age_years", "age_at_mri", "age_at_visit", "scan_age", "age_in_years"],
    parsers.parse_age,
    qualifier=r"(in)?(y|yrs?|years?|a|jahre|ans)?((at)?(scan|mri?|visit))?(y|yrs?|years?)?",
    description="the age at the scan in years",
)
SEX_COLUMN = ColumnSpec(["sex", "gender", "M/F", "PTGENDER"], parsers.parse_sex)
CDR_COLUMN = ColumnSpec(
    ["cdr", "cdr_global", "global_cdr", "CDGLOBAL", "CDRTOT"],
    parsers.parse_cdr,
    qualifier=r"(global)?(score|rating)?(03)?|clinicaldementiarating",
    description="the global CDR (0, 0.5, 1, 2 or 3)",
)

# The columns of a user's table that describe a visit.
VISIT_COLUMNS = {
    "subject": SUBJECT_COLUMN,
    "session": SESSION_COLUMN,
    "diagnosis": ColumnSpec(
        ["diagnosis", "dx", "group", "label", "current_diagnosis", "clinical_diagnosis"],
        missing_codes=["-4"],  # -1 may be a class.
    ),
    "cdr": CDR_COLUMN,
    "age": AGE_COLUMN,
    "sex": SEX_COLUMN,
    "site": ColumnSpec(
        ["site", "site_id", "centre", "center", "site_name", "hospital", "clinic", "institution"]
    ),
    "scanner": ColumnSpec(["scanner", "scanner_id", "scanner_model", "manufacturer", "vendor"]),
    "field_strength": ColumnSpec(
        ["field_strength", "magnetic_field_strength", "tesla", "FLDSTRENG"],
        parsers.parse_field_strength,
    ),
}
