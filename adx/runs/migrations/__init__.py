"""Read runs of format 1 (release 0.1.0). No stored file is rewritten.

`config` upgrades the configuration, `bundles` rebuilds the decision rules, and `integrity` checks
the files that format 1 stored without a checksum.
"""
