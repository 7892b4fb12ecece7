"""Property tests of subject and session ids, alone and within file names."""

from datetime import date
from pathlib import Path

from hypothesis import given
from hypothesis import strategies as st

from adx.cohort.identifiers import make_session_key, make_subject_key, normalize_subject_id
from adx.cohort.readers.adni_images import parse_image_path
from adx.cohort.readers.discovery import DirectoryListing
from tests.support.cohort_choices import build_choice
from tests.support.mock_downloads import list_analyze_pairs

DATES = st.dates(date(1990, 1, 1), date(2040, 1, 1))


@given(st.integers(0, 999), st.integers(0, 99999), st.integers(1, 10**8), DATES, st.booleans())
def test_adni_path_is_parsed(site, rid, image, day, is_legacy):
    subject = f"{site:03d}_S_{rid:04d}"
    directory = f"/ADNI/{subject}/MPR____N3/{day}_09_14_02.0/{'S88' if is_legacy else f'I{image}'}"
    name = f"ADNI_{subject}_MR_MPR____N3_Br_20070102101500123_S88_I{image}.nii"
    fields = parse_image_path(directory, name)
    assert (fields["subject"], fields["image"], fields["date"]) == (subject, image, str(day))
    assert normalize_subject_id(f"sub-ADNI{subject.replace('_', '')}") == subject


@given(st.integers(0, 9999))
def test_id_spellings_have_one_key(number):
    digits = f"{number:04d}"
    spellings = [f"OAS1_{digits}", f"oas1_{digits}_MR2", f"sub-OASIS1{digits}"]
    other_ids = [f"OAS2_{digits}", f"OAS3{digits}", digits, f"0{digits}"]
    assert len(set(map(make_subject_key, spellings))) == 1
    assert len(set(map(make_subject_key, spellings + other_ids))) == 5
    assert make_session_key(f"ses-M{number % 100:02d}") == make_session_key(f"m{number % 100:03d}")


ENTITY_LABELS = st.text("abM019", min_size=1, max_size=5)
PARENT_DIRECTORIES = st.sampled_from(["/data", "/Zoë, v=2 [x]", "/sub-7_ses-1/OAS2_0001_MR1/a"])


def find_scans(reader, directory, names, **options):
    listing = DirectoryListing.__new__(DirectoryListing)
    listing.root, listing.files = Path("/"), {directory: names}
    return build_choice("data", reader, **options).find_scans(listing)


@given(
    PARENT_DIRECTORIES,
    ENTITY_LABELS,
    st.none() | ENTITY_LABELS,
    st.sampled_from(["", "_acq-x", "_rec-n_run-02"]),
)
def test_bids_reader_parses_only_t1_names(parent, subject, session, entities):
    stem = f"sub-{subject}{f'_ses-{session}' if session else ''}{entities}"
    names = [
        f"{stem}_{suffix}" for suffix in ("T1w.json", "T1w.nii.gz", "T2w.nii", "part-phase_T1w.nii")
    ]
    (scan,) = find_scans("bids", f"{parent}/anat", names)
    assert (scan["subject"], scan["path"]) == (f"sub-{subject}", f"{parent}/anat/{names[1]}")
    assert make_session_key(scan["session"]) == make_session_key(session or "1")


@given(PARENT_DIRECTORIES, st.integers(0, 9999), st.integers(1, 9), st.integers(0, 99999))
def test_oasis_readers_list_each_scan_once(parent, number, visit, day):
    oasis1_id, oasis2_id, oasis3_id = (f"OAS{study}{number:04d}" for study in ("1_", "2_", "3"))
    stems = (
        f"{oasis1_id}_MR{visit}_mpr_n4_anon_sbj_111",
        f"{oasis1_id}_MR{visit}_mpr_n4_anon_111_t88_gfc",
    )
    scans = [
        *find_scans("oasis1", parent, list_analyze_pairs(stems)),
        *find_scans(
            "oasis2", f"{parent}/{oasis2_id}_MR{visit}/RAW", list_analyze_pairs(["mpr-1.nifti"])
        ),
        *find_scans(
            "oasis3",
            parent,
            [f"sub-{oasis3_id}_sess-d{day:04d}_{contrast}w.nii.gz" for contrast in ("T1", "T2")],
        ),
    ]
    assert [(scan["subject"], scan["session"]) for scan in scans] == [
        (oasis1_id, f"MR{visit}"),
        (oasis2_id, f"MR{visit}"),
        (oasis3_id, f"d{day:04d}"),
    ]
    assert scans[2]["day"] == day
