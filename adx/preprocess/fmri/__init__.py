"""Preprocessing of BOLD images and region time series tables into standardized series."""
