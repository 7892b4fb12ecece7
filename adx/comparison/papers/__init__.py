"""The tables and figures of the reproduced papers. Each appears if a comparison has its models."""
