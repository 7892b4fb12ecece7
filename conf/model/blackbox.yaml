_target_: adx.components.BlackBox
name: blackbox
focus: 0.0
maps: gradcam # Or occlusion; `input`, `edges` and `random` are controls.
