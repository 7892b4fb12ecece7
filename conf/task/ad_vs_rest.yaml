# Alzheimer's disease against controls and MCI together.
_target_: adx.components.DiagnosisTask
name: ad_vs_rest
groups: {rest: [CN, MCI], AD: [AD]}
cdr_05: mci  # ad or mci: the stage for a CDR of 0.5 if no diagnosis is recorded.
