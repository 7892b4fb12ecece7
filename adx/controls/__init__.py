"""Control experiments: permuted labels, mask-only images and synthetic lesions."""
