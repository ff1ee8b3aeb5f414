"""Google's and Azure's stores, on their emulators. Spark has no connector for either here."""

import base64
import shutil
import sys
from contextlib import contextmanager

import fsspec.config
import pytest
from deltalake import DeltaTable

from recsys.errors import BusyError, InputError
from recsys.ingest.files import list_files
from recsys.storage import file_sizes, located, remote_place
from recsys.workspace.folder import Pointer, Workspace
from tests.ingest.reading_files import read
from tests.ingest.test_delta import append, users
from tests.processes import free_port, serving
from tests.test_object_stores import on_store

pytestmark = pytest.mark.slow


@contextmanager
def google(port, folder, patch):
    patch.setenv("STORAGE_EMULATOR_HOST", f"http://127.0.0.1:{port}")
    patch.setenv("GCSFS_EXPERIMENTAL_ZB_HNS_SUPPORT", "false")  # that would ask Google itself
    patch.setitem(fsspec.config.conf, "gs", {"token": "anon", "project": "test"})
    pytest.importorskip("gcp_storage_emulator")
    pytest.importorskip("gcsfs").GCSFileSystem.clear_instance_cache()
    patch.setattr("gcsfs.retry.is_retriable", lambda error: False)  # the emulator cannot move
    command = [sys.executable, "-m", "gcp_storage_emulator", "start", "--in-memory"]
    with serving([*command, "--host", "127.0.0.1", "--port", port], port, folder):
        yield "gs://lake"


@contextmanager
def azure(port, folder, patch):
    key, endpoint = base64.b64encode(b"testing").decode(), f"http://127.0.0.1:{port}/acme"
    account = f"DefaultEndpointsProtocol=http;AccountName=acme;AccountKey={key}"
    patch.setenv("AZURE_STORAGE_CONNECTION_STRING", f"{account};BlobEndpoint={endpoint}")
    pytest.importorskip("adlfs").AzureBlobFileSystem.clear_instance_cache()
    if not shutil.which("azurite-blob"):
        pytest.skip("needs Azurite")
    options = ["--disableTelemetry", "--inMemoryPersistence", "--skipApiVersionCheck"]
    command = ["azurite-blob", *options, "--blobHost", "127.0.0.1", "--blobPort", port]
    with serving(command, port, folder, AZURITE_ACCOUNTS=f"acme:{key}"):
        yield "abfss://lake@acme.dfs.core.windows.net"


@pytest.fixture(scope="module", params=[google, azure])
def uri(request, tmp_path_factory):
    folder = tmp_path_factory.mktemp("emulator")
    with pytest.MonkeyPatch.context() as patch, request.param(free_port(), folder, patch) as uri:
        remote_place(uri).fs.mkdir("lake")
        yield uri


def test_files_folders_and_globs(uri):
    events = remote_place(f"{uri}/the events")
    for day in range(6):
        (events / f"day={day}/a.csv").write_text(f"user,item\nu{day},i\n")
    for path in (events, events / "*/*.csv", events / "**/a.csv"):
        found = read(path, {"user": "user", "item": "day"})
        assert found == [(f"u{day}", str(day)) for day in range(6)]
    (before,) = list_files(file := events / "day=1/a.csv")
    file.write_text("user,item\nu9,i\n")
    assert list_files(file)[0].version != before.version
    with pytest.raises(InputError, match="does not exist"):
        list_files(events / "day=9")


def test_a_delta_table(uri, tmp_path):
    DeltaTable(append(append(tmp_path, "abx", partition_by=["item"]), "c", "j")).delete(
        "user = 'x'"
    )
    filesystem, path = located(table := remote_place(f"{uri}/table"))
    filesystem.put(str(tmp_path), path, recursive=True)
    assert (users(table), users(table / "item=i")) == ("abc", "ab")


def test_the_lease_the_pointer_and_deleting(uri, tmp_path):
    config = on_store(tmp_path, f"{uri}/shop").config()
    with (workspace := Workspace(config)).locked():
        with pytest.raises(BusyError), Workspace(config).locked():
            pass
        old, new = runs = [workspace.new_run("key") for _ in range(2)]
        for run in runs:
            (run.model / "weights").write_bytes(b"1")
            workspace.point(Pointer(run=run.id))
        workspace.delete([old])
    assert Workspace(config).live().id == new.id and not file_sizes(old.folder)
    with Workspace(config).locked():
        pass
