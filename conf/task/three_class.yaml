# Controls, MCI and Alzheimer's disease.
_target_: adx.components.DiagnosisTask
name: three_class
groups: {CN: [CN], MCI: [MCI], AD: [AD]}
cdr_05: mci  # ad or mci: the stage for a CDR of 0.5 if no diagnosis is recorded.
