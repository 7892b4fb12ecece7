# Controls against MCI and Alzheimer's disease together, which are the positive class.
_target_: adx.components.DiagnosisTask
name: cn_vs_rest
groups: {CN: [CN], rest: [MCI, AD]}
cdr_05: mci  # ad or mci: the stage for a CDR of 0.5 if no diagnosis is recorded.
