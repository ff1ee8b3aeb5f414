"""MLflow: tracking, the registered model and its alias."""

import os

# Set before MLflow is imported. It would report usage, and retry a dead server for minutes.
os.environ.setdefault("MLFLOW_DISABLE_TELEMETRY", "true")
os.environ.setdefault("MLFLOW_HTTP_REQUEST_MAX_RETRIES", "3")
os.environ.setdefault("MLFLOW_LOGGING_LEVEL", "ERROR")
