"""Real models, from the Hugging Face hub and from exporters. `./dev test hub` runs these tests."""

import subprocess
from pathlib import Path

import kpack
import pytest
from harness import BUILD
from hub.export_cache import cached_folder


@pytest.hookimpl(tryfirst=True)
def pytest_collection_modifyitems(items):
    for item in items:
        if Path(__file__).parent in item.path.parents:
            item.add_marker(pytest.mark.hub)


@pytest.fixture(scope="session")
def download():
    """`download(repository, file)` gives the file's path in the hub client's own cache."""
    from huggingface_hub import hf_hub_download

    return lambda repository, file: Path(hf_hub_download(repository, file))


@pytest.fixture(scope="session")
def cached():
    return cached_folder


@pytest.fixture
def compiled(tmp_path):
    """`compiled(path)` compiles a model with no flags, and gives a session of its pack."""

    def session_of(path):
        pack = tmp_path / f"{path.stem}.kpack"
        command = [BUILD / "kpack", "compile", path, "-o", pack]
        done = subprocess.run(command, capture_output=True, text=True)
        assert done.returncode == 0, done.stderr
        session = kpack.Session(pack)
        pack.unlink()  # Packs of real models would soon fill the temporary folder.
        return session

    return session_of
