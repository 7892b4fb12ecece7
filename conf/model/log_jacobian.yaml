defaults:
  - svm
  - _self_

_target_: adx.components.LogJacobianSvm
name: log_jacobian
volume: jacobian
