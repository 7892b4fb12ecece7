"""The entry point of `python -m adx`."""

from adx.cli import main

if __name__ == "__main__":
    raise SystemExit(main())
