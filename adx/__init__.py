"""Leak-free cross-validation and explanations for Alzheimer's classifiers on brain scans."""

import os

__version__ = "0.1.0"

# Each library reads its switch when it is imported, and MONAI imports MLflow too.
os.environ["MLFLOW_DISABLE_TELEMETRY"] = "true"
os.environ["HF_HUB_DISABLE_TELEMETRY"] = "1"
