# Stable against progressive MCI.
_target_: adx.components.MciConversionTask
name: mci_conversion
horizon: 36  # Follow-up period, in months after the scan.
tolerance: 3  # Maximum offset in months between the horizon and the visit used for it.
