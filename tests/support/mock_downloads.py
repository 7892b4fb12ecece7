"""Builders of mock downloads with each study's directory layout. All values are synthetic."""

import csv
import re
import shutil
from dataclasses import dataclass
from datetime import date
from pathlib import Path

SCALED_DESCRIPTION = "MPR; GradWarp; B1 Correction; N3; Scaled"
COLLECTION = "ADNI1_Screening_1.5T_2_03_2024.csv"


def write_files(root, files):
    """Write text files with stripped lines, and return `root`.

    Args:
        root: Output directory.
        files: Text by relative path, or a list of relative paths of empty files.
    """
    for name in files:
        path = root / name
        path.parent.mkdir(parents=True, exist_ok=True)
        lines = files[name].splitlines() if isinstance(files, dict) else []
        path.write_text("".join(f"{line.strip()}\n" for line in lines), encoding="utf-8")
    return root


@dataclass(frozen=True)
class AdniScan:
    """One image of a mock ADNI collection.

    Attributes:
        image: File to copy; None writes an empty file.
        archive: Subdirectory that the zip archive was extracted to.
        dicom: Whether to write DICOM slices instead of a NIfTI file.
        has_series_directory: Whether the directory is named by series id instead of image id.
        listed: Whether the collection's CSV file has a row for the image.
        downloaded: Whether the image file exists.
    """

    subject: str
    group: str
    age: float = 74
    sex: str = "F"
    image: Path | None = None
    day: date = date(2006, 3, 7)
    description: str = SCALED_DESCRIPTION
    archive: str = "."
    dicom: bool = False
    has_series_directory: bool = False
    listed: bool = True
    downloaded: bool = True
    visit: str = "sc"


def make_adni_download(root, scans, collection=COLLECTION):
    """Write an ADNI download with its collection table, and return `root`.

    Args:
        root: Output directory.
        scans: `AdniScan` objects. Their image ids start at 9900001.
        collection: File name of the collection table.
    """
    rows = []
    for image_id, scan in enumerate(scans, start=9900001):
        if scan.downloaded:
            _write_adni_image(root, scan, image_id)
        if scan.listed:
            day = f"{scan.day.month}/{scan.day:%d/%Y}"
            demographics = [scan.subject, scan.group, scan.sex, int(scan.age)]
            series = [scan.visit, "MRI", scan.description, "Processed", day]
            rows.append([f"I{image_id}", *demographics, *series])
    header = "Image Data ID,Subject,Group,Sex,Age,Visit,Modality,Description,Type,Acq Date"
    root.mkdir(parents=True, exist_ok=True)
    with (root / collection).open("w", newline="") as file:
        writer = csv.writer(file, quoting=csv.QUOTE_ALL)
        writer.writerow([*header.split(","), "Format", "Downloaded"])
        writer.writerows([*row, "NiFTI", ""] for row in rows)
    return root


def _write_adni_image(root, scan, image_id):
    description = re.sub(r"[ ;()]", "_", scan.description)
    series = f"S{image_id - 9020000}"
    directory = root / scan.archive / "ADNI" / scan.subject / description / f"{scan.day}_09_14_02.0"
    directory /= series if scan.has_series_directory else f"I{image_id}"
    stem = f"ADNI_{scan.subject}_MR_{description}_Br_20150102101500123"
    if scan.dicom:
        write_files(directory, [f"{stem}_{count}_{series}_I{image_id}.dcm" for count in (1, 2, 3)])
    elif scan.image:
        directory.mkdir(parents=True)
        suffix = ".nii.gz" if str(scan.image).endswith(".gz") else ".nii"
        shutil.copyfile(scan.image, directory / f"{stem}_{series}_I{image_id}{suffix}")
    else:
        write_files(directory, [f"{stem}_{series}_I{image_id}.nii"])


def make_adni_edge_cases(root):
    """Write a download with the edge cases of the image archive, and no clinical table."""
    follow_up_date = date(2008, 3, 20)
    scans = [
        AdniScan("999_S_9001", "MCI", description=f"{SCALED_DESCRIPTION}_2"),
        AdniScan("999_S_9001", "MCI", has_series_directory=True),
        AdniScan("999_S_9001", "MCI", description="MPR-R; GradWarp; N3"),
        AdniScan("999_S_9001", "MCI", 76, day=follow_up_date, archive="zip2"),
        AdniScan("999_S_9001", "MCI", description="3-plane localizer", dicom=True),
        AdniScan("999_S_9001", "MCI", description="MPR; GradWarp; Mask"),
        AdniScan("999_S_9001", "MCI", description="Resting State fMRI", downloaded=False),
        AdniScan(
            *("999_S_9002", "Patient", 68, "M"),
            day=date(2012, 11, 20),
            description="Accelerated Sagittal MPRAGE",
            dicom=True,
            has_series_directory=True,
        ),
        AdniScan("998_S_19003", "SMC", description="Sag IR-FSPGR"),
        AdniScan("999_S_9004", "AD", description="MT1; N3m"),
        AdniScan("999_S_9005", "AD", downloaded=False),
        AdniScan("999_S_9006", "CN", listed=False),
    ]
    make_adni_download(root, scans, "mine_2_03_2024.csv")
    image = next(root.rglob("*I9900010.nii"))
    write_files(
        root, [Path("__MACOSX", image.relative_to(root)), image.with_name(f"._{image.name}")]
    )
    return write_files(root, {"notes.csv": "to do,when\nread,today", "broken.xlsx": "no workbook"})


ADNIMERGE = """\
RID,COLPROT,PTID,VISCODE,EXAMDATE,DX_bl,AGE,PTGENDER,FLDSTRENG,IMAGEUID,DX,EXAMDATE_bl,Years_bl
9001,ADNI1,999_S_9001,bl,2006-03-21,LMCI,73.8,Female,1.5 Tesla MRI,9900002,MCI,2006-03-21,0
9001,ADNI1,999_S_9001,m18,2008-03-19,LMCI,73.8,Female,,,,2006-03-21,2
9001,ADNI1,999_S_9001,m24,2008-04-25,LMCI,73.8,Female,1.5 Tesla MRI,1,MCI to Dementia,2006-03-21,2.1
9002,ADNI2,999_S_9002,bl,2012-11-28,CN,68.2,Male,3 Tesla MRI,,NL,2012-11-28,0
19003,ADNI1,998_S_19003,bl,2006-03-21,SMC,74.1,Female,,,CN,2006-03-21,0
9004,ADNI1,999_S_9004,m12,2007-03-21,AD,74.5,Female,,,Dementia,2006-03-21,1
"""
DXSUM = """\
Phase,RID,VISCODE,EXAMDATE,DXCHANGE,DXCURREN,DIAGNOSIS
ADNI1,9001,bl,3/21/2006,,2,
ADNI1,9001,m18,3/19/2008,,-4,
ADNI1,9001,m24,4/25/2008,5,-4,
ADNI2,9002,v03,11/28/2012,7,,
ADNI1,19003,bl,3/21/2006,,,1
ADNI1,9004,m12,3/21/2007,,,Dementia
ADNI1,9004,m24,-4,,,3
"""


def list_analyze_pairs(stems):
    """Return the .hdr and .img file name of each stem."""
    return [f"{stem}.{suffix}" for stem in stems for suffix in ("hdr", "img")]


def list_oasis1_files(visit, disc="disc1", repeats=3):
    """Return the relative paths of one OASIS-1 visit's files.

    Args:
        visit: Visit id, such as OAS1_9001_MR1.
        disc: Name of the top-level directory.
        repeats: Number of raw acquisitions.
    """
    directory, average = f"{disc}/{visit}", f"{visit}_mpr_n{repeats}_anon"
    images = [
        *(f"{directory}/RAW/{visit}_mpr-{repeat + 1}_anon" for repeat in range(repeats)),
        f"{directory}/PROCESSED/MPRAGE/SUBJ_111/{average}_sbj_111",
        f"{directory}/PROCESSED/MPRAGE/T88_111/{average}_111_t88_gfc",
        f"{directory}/PROCESSED/MPRAGE/T88_111/{average}_111_t88_masked_gfc",
        f"{directory}/FSL_SEG/{average}_111_t88_masked_gfc_fseg",
    ]
    return [*list_analyze_pairs(images), f"{images[0]}_sag_66.gif", f"{directory}/{visit}.txt"]


def make_oasis1_edge_cases(root):
    """Write an OASIS-1 download with missing files, missing rows and unassessed subjects."""
    for visit in ("OAS1_9001_MR1", "OAS1_9002_MR1", "OAS1_9003_MR1", "OAS1_9007_MR1"):
        write_files(root, list_oasis1_files(visit))
    write_files(root, list_oasis1_files("OAS1_9002_MR2", "disc2", repeats=4))
    write_files(root, ["disc2/OAS1_9004_MR1/RAW/OAS1_9004_MR1_mpr-1_anon.hdr"])
    write_files(root, ["disc2/converted/OAS1_9005_MR1_mpr-1_anon.nii.gz"])
    header = "ID,M/F,Hand,Age,Educ,SES,MMSE,CDR,eTIV,nWBV,ASF,Delay"
    table = f"""{header}
        OAS1_9001_MR1,F,R,78,3,,24,0.5,1402,0.712,1.252,N/A
        OAS1_9002_MR1,M,R,24,,,,,1611,0.851,1.089,N/A
        OAS1_9003_MR1,M,R,45,4,2,30,0,1500,0.8,1.1,N/A
        OAS1_9004_MR1,F,R,81,2,3,20,1,1300,0.7,1.3,N/A
        OAS1_9005_MR1,F,R,70,2,3,30,0,1300,0.7,1.3,N/A
        OAS1_9006_MR1,F,R,70,2,3,30,0,1300,0.7,1.3,N/A
        OAS1_9002_MR2,M,R,24,,,,,1604,0.849,1.094,17"""
    reliability = f"{header}\nOAS1_9002_MR2,M,R,24,,,,,1604,0.849,1.094,17"
    return write_files(
        root,
        {"oasis_cross-sectional.csv": table, "oasis_cross-sectional-reliability.csv": reliability},
    )


def make_oasis2_edge_cases(root):
    """Write an OASIS-2 download with repeats, obsolete files and a converting subject."""
    stems = [
        "OAS2_RAW_PART1/OAS2_9001_MR1/RAW/mpr-2.nifti",
        "OAS2_RAW_PART1/OAS2_9001_MR1/RAW/mpr-1.nifti",
        "OAS2_RAW_PART1/OAS2_9001_MR1/OLD/mpr-1.nifti",
        "OAS2_RAW_PART1/OAS2_9001_MR1/RAW/3906-3.nifti",
        "OAS2_RAW_PART2/OAS2_9001_MR3/RAW/mpr-1.nifti",
        "OAS2_RAW_PART2/OAS2_9003_MR1/RAW/mpr-1.nifti",
    ]
    table = """Subject ID,MRI ID,Group,Visit,MR Delay,M/F,Hand,Age,EDUC,SES,MMSE,CDR
        OAS2_9001,OAS2_9001_MR1,Converted,1,0,F,R,76,14,,29,0
        OAS2_9001,OAS2_9001_MR3,Converted,3,1190,F,R,79,14,,26,0.5
        OAS2_9002,OAS2_9002_MR1,Demented,1,0,M,R,80,12,,21,1"""
    return write_files(
        write_files(root, list_analyze_pairs(stems)), {"oasis_longitudinal.csv": table}
    )


def make_oasis3_edge_cases(root):
    """Write an OASIS-3 download with mixed directory layouts and free-text diagnoses."""
    web_directory = "scans/OAS39001_MR_d0140/anat2"
    write_files(
        root,
        [
            f"{web_directory}/NIFTI/sub-OAS39001_ses-d0140_run-01_T1w.nii.gz",
            "scans/OAS39001_MR_d0140/anat1/sub-OAS39001_sess-d0140_run-02_T1w.nii.gz",
            "scans/OAS39001_MR_d0140/anat4/sub-OAS39001_sess-d0140_T2w.nii.gz",
            "scans/OAS39001_MR_d0140/mri/T1.mgz",
            "scans/OAS39001_CT_d0152/CT1/sub-OAS39001_sess-d0152_CT.nii.gz",
            "scans/0AS_data_files/readme.txt",
            *(
                f"scans/sub-OAS3{subject}/ses-{day}/anat/sub-OAS3{subject}_ses-{day}_T1w.nii.gz"
                for subject, day in [
                    *[(9001, "d0800"), (9001, "d1156"), (9002, "d0100"), (9003, "d0000")],
                    *[(9004, "d0000"), (9005, "d0000"), (9006, "d0000")],
                ]
            ),
        ],
    )
    tables = "OASIS3_data_files/scans/UDSb4-Form_B4/resources/csv/files"
    return write_files(
        root,
        {
            f"{web_directory}/BIDS/sub-OAS39001_ses-d0140_run-01_T1w.json": (
                '{"Manufacturer": "Siemens", "ManufacturersModelName": "TrioTim", '
                '"MagneticFieldStrength": 2.89}'
            ),
            f"{tables}/OASIS3_UDSb4_cdr.csv": """\
                OASISID,OASIS_session_label,days_to_visit,age at visit,CDRSUM,CDRTOT,dx1
                OAS39001,OAS39001_UDSb4_d0000,0,71.4,0,0,Cognitively normal
                OAS39001,OAS39001_UDSb4_d0150,150,71.8,,,.
                OAS39001,OAS39001_UDSb4_d0790,790,73.56,3,0.5,AD dem w/CVD contribut
                OAS39002,OAS39002_UDSb4_d0210,210,70.6,5,1,AD Dementia
                OAS39002,OAS39002_UDSb4_d-010,-10,70,0,0,.
                OAS39003,OAS39003_UDSb4_d0000,0,80,5,1,"DLBD, primary"
                OAS39004,OAS39004_UDSb4_d0000,0,80,5,1,AD dem cannot be primary
                OAS39005,OAS39005_UDSb4_d0000,0,80,1,0.5,uncertain dementia
                OAS39005,OAS39005_UDSb4_d0700,700,82,6,1,AD Dementia
                OAS39006,OAS39006_UDSb4_d0000,0,50,0,0,Cognitively normal""",
            "OASIS3_data_files/SCANS/demo/csv/OASIS3_demographics.csv": (
                "OASISID,AgeatEntry,GENDER\nOAS39001,71.4,2\nOAS39003,80,1"
            ),
        },
    )


def make_oasis3_download(root, rows):
    """Write an OASIS-3 download, and return `root`.

    Args:
        root: Output directory.
        rows: One object per subject, with the attributes `path`, `ct`, `cdr` and `age`.
    """
    lines = ["OASISID,days_to_visit,age at visit,CDRTOT"]
    for subject_number, row in enumerate(rows, start=9001):
        name = f"OAS3{subject_number}"
        files = {
            f"{name}_MR_d0140/anat2/NIFTI/sub-{name}_ses-d0140_run-01_T1w.nii.gz": row.path,
            f"{name}_CT_d0152/CT1/sub-{name}_sess-d0152_CT.nii.gz": row.ct,
        }
        for file, source in files.items():
            if source:
                shutil.copy(source, write_files(root, [file]) / file)
        lines.append(f"{name},100,{row.age},{row.cdr}")
    return write_files(root, {"OASIS3_data_files/OASIS3_UDSb4_cdr.csv": "\n".join(lines)})


def make_bids_path(subject, session=None, suffix="T1w", datatype="anat"):
    """Return the relative path of a BIDS image.

    Args:
        subject: Subject label, without `sub-`.
        session: Session label, without `ses-`; None omits the session level.
        suffix: The remaining entities and the suffix.
        datatype: Name of the image's directory.
    """
    names = [f"sub-{subject}", *([f"ses-{session}"] if session else [])]
    return f"{'/'.join(names)}/{datatype}/{'_'.join(names)}_{suffix}.nii.gz"


def make_bids_edge_cases(root):
    """Write a BIDS dataset with repeated runs, derivatives and incomplete tables."""
    scans = [
        make_bids_path(9001, "M00", "run-02_T1w"),
        make_bids_path(9001, "M00", "run-01_T1w"),
        make_bids_path(9001, "M00", "acq-fast_T1w"),
        make_bids_path(9001, "M00", "T2w"),
        make_bids_path(9001, "M012"),
        make_bids_path(9001, "M024"),
        make_bids_path(9002),
        make_bids_path(9003),
        make_bids_path(9005),
        make_bids_path("ADNI999S9006", "M000"),
        make_bids_path("ADNI999S9006", "M048"),
        make_bids_path("OASIS19007", "M000"),
        make_bids_path("OASIS19008", "M000"),
        f"derivatives/stripped/{make_bids_path(9002)}",
        f"sourcedata/{make_bids_path(9002)}",
    ]
    tables = {
        "dataset_description.json": "{}",
        "participants.tsv": """participant_id,age,sex,group,diagnosis_bl,age_bl
            sub-9001,72,F,MCI,n/a,n/a
            sub-9002,89+,M,control,n/a,n/a
            sub-9003,70,M,n/a,n/a,n/a
            sub-9004,70,M,AD,n/a,n/a
            sub-ADNI999S9006,n/a,F,n/a,CN,70
            sub-OASIS19007,n/a,F,n/a,CN,24
            sub-OASIS19008,n/a,F,n/a,CN,80""",
        "sub-9001/sub-9001_sessions.tsv": """session_id,age,diagnosis
            ses-M000,n/a,n/a
            ses-M012,73,n/a
            ses-M024,74,AD
            ses-M036,75,AD""",
        "sessions.tsv": "participant_id,session_id,cdr_global\nsub-OASIS19008,ses-M000,0",
    }
    return write_files(
        write_files(root, scans), {name: text.replace(",", "\t") for name, text in tables.items()}
    )


def make_caps_edge_cases(root):
    """Write a CAPS dataset to `root/caps`, and ClinicaDL's label tables to `root/labels`."""
    space = "space-MNI152NLin2009cSym"
    cropped = f"{space}_desc-Crop_res-1x1x1_T1w"
    scans = [
        ("ADNI999S9001", "M000", cropped),
        ("ADNI999S9001", "M000", f"{space}_res-1x1x1_T1w"),
        ("ADNI999S9002", "M00", f"T1w_{cropped}"),
        ("ADNI999S9003", "M000", cropped),
        ("ADNI999S9004", "M000", cropped),
    ]
    files = [make_bids_path(*scan, datatype="t1_linear") for scan in scans]
    write_files(root / "caps/subjects", [*files, files[1].replace("T1w.nii.gz", "affine.mat")])
    labels = {
        "MCI.tsv": [(9001, "MCI"), (9002, "MCI")],
        "sMCI.tsv": [(9001, "sMCI")],
        "pMCI.tsv": [(9002, "pMCI")],
        "AD.tsv": [(9003, "AD"), (9005, "AD")],
        "train/AD_baseline.tsv": [(9003, "AD")],
    }
    for name, rows in labels.items():
        lines = "".join(f"\nsub-ADNI999S{rid}\tses-M000\t{label}\t70" for rid, label in rows)
        write_files(root / "labels", {name: f"participant_id\tsession_id\tdiagnosis\tage{lines}"})
    return root
