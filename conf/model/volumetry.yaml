_target_: adx.components.Volumetry
name: volumetry
ventricle_depth: 22.0 # Minimum depth inside the brain mask, in mm.
