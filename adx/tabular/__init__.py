"""Read and write tables and parse their cells."""
