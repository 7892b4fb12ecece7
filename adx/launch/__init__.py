"""Run `train` and `prepare` under Hydra, once or as a sweep."""

from adx.launch.main import SweepError

__all__ = ["SweepError"]
