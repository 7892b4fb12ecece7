_target_: adx.components.Connectivity
name: connectivity
cost: 1.0
