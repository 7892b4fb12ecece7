# Alzheimer's disease against controls; MCI is excluded.
_target_: adx.components.DiagnosisTask
name: ad_vs_cn
groups: {CN: [CN], AD: [AD]}
cdr_05: ad  # ad or mci: the stage for a CDR of 0.5 if no diagnosis is recorded.
