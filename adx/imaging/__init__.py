"""Images, atlases and templates, and their file formats."""
