# One class for each global Clinical Dementia Rating.
_target_: adx.components.CdrStagesTask
name: cdr_stages
highest: 1  # 0.5, 1, 2 or 3: higher ratings are merged into this class.
