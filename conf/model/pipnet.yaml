# PIPNet-3D: PIMPNet without age.
defaults:
  - pimpnet
  - _self_

name: pipnet
age_prototypes: 0
