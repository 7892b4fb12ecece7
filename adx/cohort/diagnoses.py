"""Mapping of recorded diagnoses and CDR values to the stages CN, MCI and AD."""

import re
import unicodedata
from functools import lru_cache

import pandas as pd

from adx.errors import InputError
from adx.tabular.parsers import ADNI_MISSING_CODES, normalize_token

CN, MCI, AD = "CN", "MCI", "AD"
OTHER = "other"  # Another disorder, which belongs to none of the three stages.

_SYNONYMS = {
    CN: "CN, NC, NL, HC, CU, SMC, normal, control, controls, healthy, healthy control, "
    "normal control, cognitively normal, cognitively unimpaired, nondemented",
    MCI: "MCI, EMCI, LMCI, sMCI, pMCI, aMCI, rMCI, uMCI, mild cognitive impairment",
    AD: "AD, DAT, dementia, demented, AD dementia, probable AD, Alzheimer, Alzheimer's, "
    "Alzheimer disease, Alzheimer's disease",
    OTHER: "other, other dementia, non-AD dementia, FTD, bvFTD, DLB, LBD, VaD, PD, PDD",
    "": "Patient, Converted",  # Study groups of ADNI and OASIS-2 that name no diagnosis.
}
_STAGES = {
    normalize_token(text): stage for stage, texts in _SYNONYMS.items() for text in texts.split(", ")
}
# Marks that change what a diagnosis means, as in `AD?`, `AD-` or `(AD)`.
_QUALIFYING_MARK = re.compile(r"[?¿!*+~±<>≤≥≠¬(\[]|^\s*[-\u2212\u2013]|[-\u2212\u2013]\s*$")


@lru_cache(maxsize=4096)
def map_diagnosis_to_stage(diagnosis: str) -> str:
    """Return the stage of `diagnosis`, or its normalized text if it is not a known synonym."""
    if diagnosis in ADNI_MISSING_CODES:
        return ""
    marks = _QUALIFYING_MARK.findall(unicodedata.normalize("NFKC", diagnosis))
    text = normalize_token(diagnosis) + "".join(marks)
    return _STAGES.get(text, text)


def derive_stages(table: pd.DataFrame, cdr_05: str = MCI) -> pd.Series:
    """Return the stage of each row's diagnosis or, if no row has a diagnosis, of its CDR.

    Args:
        table: Rows with `diagnosis` and `cdr`.
        cdr_05: The stage for a CDR of 0.5.
    """
    diagnosis_stages = table.diagnosis.map(map_diagnosis_to_stage)
    cdr_stages = table.cdr.map({0: CN, 0.5: cdr_05, 1: AD, 2: AD, 3: AD}).fillna("")
    return (diagnosis_stages if (diagnosis_stages != "").any() else cdr_stages).astype(str)


def derive_validated_stages(table: pd.DataFrame, cdr_05: str = MCI) -> pd.Series:
    """Return each row's stage: CN, MCI, AD, other, or empty.

    Args:
        table: Rows with `subject`, `diagnosis` and `cdr`.
        cdr_05: The stage for a CDR of 0.5.

    Raises:
        InputError: If a diagnosis is not a known synonym.
    """
    stages = derive_stages(table, cdr_05)
    unknown = table[~stages.isin(list(_SYNONYMS))]
    if len(unknown):
        first_row, *other_rows = unknown.drop_duplicates("diagnosis").to_dict("records")
        other_names = ", ".join(f'"{row["diagnosis"]}"' for row in other_rows[:10])
        raise InputError(
            f"{first_row.get('origin') or first_row['subject']}: the diagnosis "
            f'"{first_row["diagnosis"]}" is unknown{other_names and f", as is {other_names}"}. '
            f"Write {CN}, {MCI}, {AD} or {OTHER}, leave the cell empty, or use task=labels to take "
            "the values as classes."
        )
    return stages
