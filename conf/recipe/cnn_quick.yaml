# @package _global_
defaults:
  - graz_quick
