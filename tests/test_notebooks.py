from pathlib import Path

import nbformat
import pytest
from nbclient import NotebookClient

NOTEBOOKS = sorted((Path(__file__).parents[1] / "notebooks").glob("*.ipynb"))


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    """Shared, so that one notebook reuses the run of another."""
    return tmp_path_factory.mktemp("notebooks")


@pytest.mark.slow
@pytest.mark.parametrize("file", NOTEBOOKS, ids=lambda file: file.stem)
def test_it_runs_on_the_generated_sample(file, folder):
    notebook = NotebookClient(nbformat.read(file, 4), timeout=1200).execute(cwd=folder)
    assert notebook.cells[-1].outputs
