# One class for each distinct value of the diagnosis column.
_target_: adx.components.LabelsTask
name: labels
positive: null  # The positive class; null infers it from the class names.
