"""Builders of mock OASIS-1 and ADNI downloads that contain phantom scans."""

import shutil
from pathlib import Path

import nibabel as nib
import numpy as np
import pandas as pd
from nibabel import orientations

from tests.support import mock_downloads


def make_oasis1_download(root, scans, *, converted=False):
    """Write an OASIS-1 download in which only the averaged scans have voxels; return `root`.

    Args:
        root: Output directory.
        scans: A cohort table with `subject`, `path`, `sex`, `age` and `cdr`.
        converted: Whether to write NIfTI files instead of Analyze pairs.
    """
    lines = ["ID,M/F,Hand,Age,Educ,SES,MMSE,CDR,eTIV,nWBV,ASF,Delay"]
    visits = scans.groupby("subject", sort=False)
    numbered = scans.assign(number=9001 + visits.ngroup(), visit=1 + visits.cumcount())
    for row in numbered.itertuples():
        visit = f"OAS1_{row.number}_MR{row.visit}"
        files = mock_downloads.list_oasis1_files(visit, f"disc{1 + row.number % 2}")
        average = root / next(name for name in files if name.endswith("sbj_111.img"))
        mock_downloads.write_files(root, [name for name in files if "sbj_111" not in name])
        average.parent.mkdir()
        if converted:
            shutil.copy(row.path, average.with_suffix(".nii.gz"))
        else:
            _convert_to_oasis_analyze(nib.load(row.path)).to_filename(average)
        lines.append(f"{visit},{row.sex},R,{row.age:.0f},3,,28,{row.cdr:g},,,,N/A")
    return mock_downloads.write_files(root, {"oasis_cross-sectional.csv": "\n".join(lines)})


def make_adni1_download(root: Path, participants: pd.DataFrame) -> dict[str, str]:
    """Write an ADNI1 collection with tables in the format of January 2027.

    The collection's Group is MCI for all subjects, so the labels must come from DXSUM.

    Args:
        root: Output directory.
        participants: One row per subject, with `path`, `age` and `sex`.

    Returns:
        The diagnosis of each subject, alternating between CN and AD.
    """
    scans = [
        mock_downloads.AdniScan(
            f"99{index // 2 % 2}_S_{9001 + index}", "MCI", row.age, row.sex, Path(row.path)
        )
        for index, row in enumerate(participants.itertuples())
    ]
    labels = {scan.subject: ("CN", "AD")[index % 2] for index, scan in enumerate(scans)}
    flair = mock_downloads.AdniScan(
        scans[0].subject, "MCI", description="Sagittal 3D FLAIR_MPR_Tra", dicom=True
    )
    dxsum = [
        "PHASE,PTID,RID,VISCODE,VISCODE2,EXAMDATE,DIAGNOSIS,DXNORM,DXDDUE,HAS_QC_ERROR",
        "ADNI3,999_S_9901,9901,y1,m12,2109-01-01,1,,,",
    ]
    for subject, label in labels.items():
        ids = f"{subject},{subject[-4:]}"
        dxsum.append(f"ADNI1,{ids},bl,bl,2006-03-21,{1 if label == 'CN' else 3},-4,,")
        dxsum.append(f"TEAM,{ids},t_bl,bl,2025-05-04,10,,,0")
    images = [f"{9900001 + index},SIEMENS,Symphony,1.494" for index in range(len(scans))]
    tables = {
        "All_Subjects_DXSUM": dxsum,
        "All_Subjects_Key_MRI": [
            "image_id,scanner_manufacturer,scanner_model,magnetic_field_strength",
            *images,
        ],
        "MAYOADIRL_MRI_TBMSYN": ["RID,EXAMDATE,PHASE,DXBL,DX", "9001,2006-03-07,ADNI1,AD,AD"],
        "CDR": ["PHASE,PTID,RID,VISDATE,CDGLOBAL", "ADNI1,990_S_9001,9001,2006-03-07,-1"],
        "DATADIC": ["PHASE,FLDNAME,TBLNAME,CODE", "TEAM,DIAGNOSIS,DXSUM,10=TEAM_NODX"],
    }
    mock_downloads.make_adni_download(root, [*scans, flair])
    mock_downloads.write_files(
        root / "Tables", {f"{name}_08Jan2027.csv": "\n".join(rows) for name, rows in tables.items()}
    )
    return labels


def _convert_to_oasis_analyze(scan):
    """Return big-endian Analyze with a fourth axis, and ASL voxels under an LAS header."""
    transform = orientations.ornt_transform(
        nib.io_orientation(scan.affine), orientations.axcodes2ornt("ASL")
    )
    scan = scan.as_reoriented(transform)
    voxels = scan.get_fdata()[..., None]
    header = nib.AnalyzeHeader(endianness=">")
    header.set_data_dtype(np.int16)
    analyze_image = nib.AnalyzeImage((4095 * voxels / voxels.max()).astype(np.int16), None, header)
    analyze_image.header.set_zooms((*scan.header.get_zooms(), 1))
    return analyze_image
