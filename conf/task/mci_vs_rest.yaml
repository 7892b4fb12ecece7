# MCI against controls and Alzheimer's disease together.
_target_: adx.components.DiagnosisTask
name: mci_vs_rest
groups: {rest: [CN, AD], MCI: [MCI]}
cdr_05: mci  # ad or mci: the stage for a CDR of 0.5 if no diagnosis is recorded.
