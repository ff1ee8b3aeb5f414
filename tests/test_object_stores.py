"""Failures of a store: a passing one is retried, and a lasting one ends in exit code 1."""

import errno
import os
import re
from itertools import count

import pytest

from recsys import storage
from recsys.errors import ConfigError, StorageError
from recsys.storage import file_sizes, read_whole, remove_tree, spark_url, write_atomically
from recsys.workspace.folder import Workspace
from tests.processes import BIN, finished, started
from tests.shop import exit_code, tiny_shop


def on_store(folder, workspace):
    tracking = {"tracking_uri": f"sqlite:///{folder}/mlflow.db"}
    return tiny_shop(folder, workspace=str(workspace), mlflow=tracking)


@pytest.mark.parametrize("failure", [(503, "SlowDown"), (500, "InternalError")])
def test_every_kind_of_request_outlasts_four_failures(s3, failure):
    tries, folder = count(1), s3.bucket / "folder"
    s3.answer = lambda request: next(tries) % 5 and failure
    write_atomically(folder / "a", b"content")
    assert (read_whole(folder / "a"), file_sizes(folder)) == (b"content", {"a": 7})
    remove_tree(folder)
    assert not folder.exists()


@pytest.mark.parametrize("failure", [(503, "SlowDown"), (403, "AccessDenied"), "down"])
def test_a_lasting_failure_is_one_line_and_exit_code_1(s3, tmp_path, capsys, failure):
    shop = on_store(tmp_path, s3.bucket / "shop")
    s3.answer = lambda request: failure
    if failure == "down":
        s3.http.shutdown()
        s3.http.server_close()
    assert exit_code("status", shop.conf) == 1
    (line,) = capsys.readouterr().err.splitlines()
    assert line.startswith("Error: The object store failed: ")


@pytest.mark.slow
def test_a_failure_on_an_executor_is_retried_and_then_one_line(s3, tmp_path):
    rows = "user,item\n" + "a long user's name,a long item's name\n" * 20_000
    for name in "ab":
        (s3.bucket / f"events/{name}.csv").write_text(rows)
    s3.answer = lambda request: re.match(r"GET .*/b\.csv", request) and (500, "InternalError")
    given = f"path: '{s3.bucket}events', where: user > 'a', columns: {{user: user, item: item}}"
    conf = tmp_path / "conf.yaml"
    conf.write_text(f"{{name: shop, workspace: work, inputs: {{interactions: {{{given}}}}}}}")
    code, output = finished(started([BIN / "recsys", "check", conf], tmp_path, AWS_MAX_ATTEMPTS=2))
    assert code == 1 and "Traceback" not in output
    assert re.fullmatch(r"Error: s3.*b.csv could not be read: .*", output.splitlines()[-1]), output
    assert sum(map(bool, map(s3.answer, s3.requests))) == 2


def test_what_a_bulk_delete_leaves_is_deleted_singly_or_reported(s3, tmp_path, caplog):
    workspace = Workspace(on_store(tmp_path, s3.bucket / "shop").config())
    run = workspace.new_run("key")
    (run.folder / "model/a").write_bytes(b"a")

    def refusing(request):
        return (200, "InternalError") if "?delete" in request else denied.get(request[:6])

    s3.answer, denied = refusing, {"DELETE": (403, "AccessDenied")}
    with pytest.raises(StorageError, match="model could not be deleted: AccessDenied"):
        remove_tree(run.folder / "model")
    workspace.delete([run])  # an old run that stays must not stop the night
    assert "could not be deleted: AccessDenied" in caplog.text
    denied.clear()
    workspace.delete([run])
    assert not file_sizes(run.folder)


def test_a_failed_delete_on_a_disk_is_reported(tmp_path, monkeypatch):
    def failing(*arguments, **options):
        raise OSError(errno.EIO, "Input/output error")

    (tmp_path / "a").touch()
    with monkeypatch.context() as patch, pytest.raises(StorageError, match="Input/output error"):
        patch.setattr(os, "unlink", failing)
        remove_tree(tmp_path)


@pytest.mark.parametrize(
    ("uri", "extra"),
    [("gs://a/b", "gcs"), ("abfss://a@b.dfs.core.windows.net/c", "azure"), ("s3a://a/b", "s3")],
)
def test_a_store_without_its_package_names_the_extra(tmp_path, monkeypatch, uri, extra):
    monkeypatch.setattr(storage, "find_spec", lambda name: None)
    with pytest.raises(ConfigError, match=rf"workspace: .*Install Crossloop's extra \[{extra}\]"):
        on_store(tmp_path, uri).config()


def test_an_azure_place_keeps_its_account(tmp_path, monkeypatch):
    monkeypatch.setattr(storage, "find_spec", lambda name: True)
    uri = "abfss://lake@acme.dfs.core.windows.net/a shop"
    config = on_store(tmp_path, uri).config()
    assert spark_url(config.workspace / "runs") == f"{uri}/runs"
    assert config.model_dump(mode="json")["workspace"] == uri
    with pytest.raises(ConfigError, match="CONTAINER@ACCOUNT"):
        on_store(tmp_path, "abfss://lake/shop").config()
