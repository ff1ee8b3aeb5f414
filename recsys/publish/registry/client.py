"""Where runs and models go in MLflow, and calls to it that are retried and fail in one line."""

import logging
import re
from collections.abc import Callable
from functools import partial
from typing import Any, TypeVar, cast

from mlflow import MlflowClient
from mlflow.exceptions import MlflowException
from mlflow.tracking.registry import UnsupportedModelRegistryStoreURIException

from recsys.errors import ConfigError, CrossloopError
from recsys.retries import retried

T = TypeVar("T")
MAX_CAUSE_LENGTH = 400
# MLflow reports a lost connection as 500.
_PASSING_STATUSES = (408, 429, 500, 502, 503, 504)

# It would print a traceback for each try at a database that is down.
logging.getLogger("mlflow.store.db.utils").setLevel(logging.CRITICAL)


class TrackerError(CrossloopError):
    """`code` is MLflow's name for the kind of error, if it has one."""

    code: str | None = None


def connect(tracking_uri: str, registry_uri: str, blamed: str) -> MlflowClient:
    """A client whose every method goes through `call`. Its errors name the URI `blamed`."""
    client = call(blamed, MlflowClient, tracking_uri, registry_uri)

    class Guarded:
        def __getattr__(self, method: str) -> Callable[..., Any]:
            return partial(call, blamed, getattr(client, method))

    return cast(MlflowClient, Guarded())


def call(uri: str, method: Callable[..., T], *arguments: Any, **options: Any) -> T:
    try:
        return retried(partial(method, *arguments, **options), partial(_is_passing, uri))
    except (UnsupportedModelRegistryStoreURIException, ImportError) as error:
        raise ConfigError(f"mlflow: {uri} cannot be used: {_cause(error)}") from None
    except Exception as error:  # files go through each store's own client, with its own errors
        failure = TrackerError(f"MLflow at {uri} failed: {_cause(error)}")
        failure.code = getattr(error, "error_code", None)
        raise failure from None


def unless(code: str, action: Callable[[], T]) -> T | None:
    """None in place of that error of MLflow's."""
    try:
        return action()
    except TrackerError as error:
        if error.code != code:
            raise
        return None


def all_pages(search: Callable[..., Any]) -> list[Any]:
    found = list(page := search())
    while page.token:
        found += (page := search(page_token=page.token))
    return found


def _is_passing(uri: str, error: BaseException) -> bool:
    """MLflow repeats no request that creates something. A second run or version is harmless."""
    if (response := getattr(error, "response", None)) is not None:  # of a server's file store
        return getattr(response, "status_code", None) in _PASSING_STATUSES
    if not isinstance(error, MlflowException):
        return False
    if uri.startswith("sqlite"):
        return "database is locked" in error.message
    if uri.startswith(("http", "databricks")):
        # A request that timed out has already waited for minutes.
        return error.get_http_status_code() in _PASSING_STATUSES and "timed out" not in str(error)
    return error.error_code == "TEMPORARILY_UNAVAILABLE"


def _cause(error: Exception) -> str:
    """One line, though a proxy may answer with a whole page."""
    text = re.sub(r"Response body: '\s*<.*", "", str(error), flags=re.DOTALL).strip()
    return (text.partition("\n")[0] or type(error).__name__)[:MAX_CAUSE_LENGTH]
