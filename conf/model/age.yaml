_target_: adx.components.AgeBaseline
name: age
