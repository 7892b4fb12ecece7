"""Access to the files that `adx compare` writes in tests."""


def read_output(directory, extension="md"):
    """Return the text of a comparison document.

    Args:
        directory: The parent of the output directory `out`.
        extension: `md`, `tex` or `html`.
    """
    return (directory / "out" / f"comparison.{extension}").read_text(encoding="utf-8")
