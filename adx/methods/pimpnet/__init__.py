"""PIMPNet, and PIPNet-3D as its special case without age prototypes (De Santi et al. 2024)."""
