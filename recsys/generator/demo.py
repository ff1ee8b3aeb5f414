"""The demo's folder: a generated sample and a config for it."""

from importlib.resources import files
from pathlib import Path
from tempfile import TemporaryDirectory

from recsys.errors import InputError
from recsys.generator import Scale, generate

SHOP = Scale(reordered=0.2, accompanied=0.4)


def write_demo(folder: Path) -> Path:
    """A shop with several lists. Returns the config's path. One that is there already is kept."""
    return _write(folder, SHOP, "demo.yaml")


def write_sample(folder: Path, scale: Scale) -> Path:
    """As `write_demo`, at any size and with one list, for benchmarks."""
    return _write(folder, scale, "sample.yaml")


def _write(folder: Path, scale: Scale, name: str) -> Path:
    config, sample = folder / name, folder / "generated"
    if config.exists():
        return config
    if sample.is_file() or any(sample.glob("*")):
        raise InputError(f"{sample} is there already, and not the demo's. Choose another --folder.")
    folder.mkdir(parents=True, exist_ok=True)
    # Generated aside, so that a demo that is killed leaves nothing that looks like a user's.
    with TemporaryDirectory(prefix=".", dir=folder) as scratch:
        generate(Path(scratch) / sample.name, scale)
        (Path(scratch) / sample.name).replace(sample)
    config.write_bytes(files(__package__).joinpath(name).read_bytes())
    return config
