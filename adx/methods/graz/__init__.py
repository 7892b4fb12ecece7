"""Graz+ (Tinauer et al. 2022): a small CNN that is trained to put its relevance inside a mask."""
