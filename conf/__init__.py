"""The YAML files that Hydra composes, installed as `adx.conf`."""
