"""Runs the scripts in `peers/` in an environment of their own, and caches what they predict."""

import functools
import hashlib
import json
import subprocess
import sys
import tempfile
from collections.abc import Callable
from pathlib import Path

import numpy as np

from benchmarks.support.event_streams import EventStream
from benchmarks.support.number_streams import NumberStream
from bodl.learner.steps import NONE
from harness.protocols import Protocol
from harness.scoring import Scores
from harness.streams import FOLDER, Stream

_ENVIRONMENT = FOLDER / "peers"
_SCRIPTS = Path(__file__).parents[1] / "peers"
_PYTHON = _ENVIRONMENT / "bin" / "python"
_INSTALLED = _ENVIRONMENT / "installed"
_PACKAGES = {
    "river": "River",
    "vowpalwabbit": "Vowpal Wabbit",
    "quixstreams": "Quix Streams",
    "lightgbm": "LightGBM",
}
# A peer that pins old releases of what the others use has an environment of its own.
_APART = {"nannyml": "NannyML"}
_UNLISTED_NEEDS = {"nannyml": ["statsmodels"]}
_PACKAGE_OF = {"vw": "vowpalwabbit", "lightgbm": "lightgbm"}
_KINDS_OF_FIELD = ("entity", "same_entity", "categorical", "ignore")
MODELS = {"arf": "River ARF", "srp": "River SRP", "vw": "Vowpal Wabbit"}
PROBABILISTIC = {"arf": "River ARF", "srp": "River SRP", "vw-logistic": "Vowpal Wabbit, logistic"}


def install() -> None:
    print(f"Installing the peers into {_ENVIRONMENT}", file=sys.stderr)
    subprocess.run([sys.executable, "-m", "venv", _ENVIRONMENT], check=True)
    subprocess.run([_PYTHON, "-m", "pip", "install", "-q", "-U", "numpy", *_PACKAGES], check=True)
    _INSTALLED.write_text(" ".join(_PACKAGES))


def _python_apart(package: str) -> str:
    folder = FOLDER / package
    python = str(folder / "bin" / "python")
    if not (folder / "installed").exists():
        print(f"Installing {_APART[package]} into {folder}", file=sys.stderr)
        subprocess.run([sys.executable, "-m", "venv", folder], check=True)
        packages = package, *_UNLISTED_NEEDS.get(package, ())
        subprocess.run([python, "-m", "pip", "install", "-q", *packages], check=True)
        (folder / "installed").touch()
    return python


def _python(package: str | None = None) -> str:
    if package in _APART:
        return _python_apart(package)
    if not _INSTALLED.exists() or _INSTALLED.read_text() != " ".join(_PACKAGES):
        install()
    return str(_PYTHON)


def command(script: str, *arguments: object, package: str | None = None) -> list[str]:
    return [_python(package), str(_SCRIPTS / f"{script}.py"), *map(str, arguments)]


def site_packages() -> str:
    """For a script that needs bodl's packages and a peer's."""
    code = "import sysconfig; print(sysconfig.get_path('purelib'))"
    return subprocess.check_output([_python(), "-c", code], text=True).strip()


@functools.cache
def version(package: str) -> str:
    code = f"import importlib.metadata as m; print(m.version({package!r}))"
    return subprocess.check_output([_python(package), "-c", code], text=True).strip()


def versions(*packages: str) -> str:
    return ", ".join(f"{(_PACKAGES | _APART)[package]} {version(package)}" for package in packages)


def _classify(model: str, stream: Stream, delay: int, result: Path) -> None:
    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder) / "stream.npz"
        np.savez(path, numbers=stream.numbers, codes=stream.codes, truth=stream.truth)
        subprocess.run(command("classify", model, path, delay, result), check=True)


def _read(result: Path, stream: Stream, delay: int = 0) -> Scores:
    with np.load(result) as saved:
        probabilities, (cpu, wall) = saved["probabilities"], saved["seconds"]
    probabilities[: delay + 1] = 0  # Before any label, a peer can only know the classes from us.
    predicted = np.where(probabilities.any(axis=1), probabilities.argmax(axis=1), NONE)
    return Scores(stream.truth, predicted, probabilities, cpu, wall)


def timed(model: str, stream: Stream) -> Scores:
    """A fresh run, whose times can be set beside others taken now."""
    with tempfile.TemporaryDirectory() as folder:
        result = Path(folder) / "result.npz"
        _classify(model, stream, 0, result)
        return _read(result, stream)


def _package_of(model: str) -> str:
    return _PACKAGE_OF.get(model.split("-")[0], "river")


def _cached(model: str, scripts: str, data: str, key: str, compute: Callable[[Path], None]) -> Path:
    """The file of a peer's predictions, which change with its release and these scripts too."""
    code = b"".join((_SCRIPTS / f"{script}.py").read_bytes() for script in scripts.split())
    release = f"{version(_package_of(model))}-{hashlib.sha256(code).hexdigest()[:8]}"
    name = f"{model}-{release}-{data}-{key}.npz"
    result = FOLDER / "predictions" / name
    if not result.exists():
        print(f"Running {model} on {data}", file=sys.stderr)
        result.parent.mkdir(parents=True, exist_ok=True)
        unfinished = result.with_suffix(".unfinished.npz")
        compute(unfinished)
        unfinished.replace(result)
    return result


def score(model: str, stream: Stream, delay: int = 0) -> Scores:
    compute = functools.partial(_classify, model, stream, delay)
    result = _cached(model, "classify", stream.name, f"{stream.digest}-{delay}", compute)
    return _read(result, stream, delay)


def on_raw_events(model: str, protocol: Protocol, setup: dict[str, object]) -> np.ndarray:
    """Each row's probability of the positive class, as far as the last row that is scored."""
    whole = protocol.columns | {"scored": protocol.scored}
    columns = {name: column[: protocol.end] for name, column in whole.items()}
    settings = json.dumps(setup | {"delay_s": protocol.delay_s}, sort_keys=True)
    digest = hashlib.sha256(settings.encode())
    for column in columns.values():
        digest.update(column.tobytes())

    def compute(result: Path) -> None:
        with tempfile.TemporaryDirectory() as folder:
            path = Path(folder) / "columns.npz"
            np.savez(path, **columns)
            subprocess.run(command("raw_events", model, path, settings, result), check=True)

    result = _cached(model, "raw_events windows", protocol.name, digest.hexdigest()[:12], compute)
    with np.load(result) as saved:
        return saved["probabilities"]


def _event_settings(stream: EventStream) -> tuple[str, int]:
    """For the features, and the window for the models."""
    setup = {it: stream.named_by(f"--{it.replace('_', '-')}") for it in _KINDS_OF_FIELD}
    settings = json.dumps(setup | {"positive": stream.positive, "rows": len(stream.truth)})
    return settings, 0 if stream.timeout_label is None else stream.timeout_s


def event_stream_commands(
    model: str, stream: EventStream, features: Path, result: Path
) -> list[list[str]]:
    """One makes the features, and the next fits and predicts."""
    settings, window_s = _event_settings(stream)
    return [
        command("event_features", stream.path, settings, features),
        command("event_models", model, features, window_s, result),
    ]


def on_event_stream(model: str, stream: EventStream) -> np.ndarray:
    """Each scored row's probability of the positive class, from the hand-made features."""
    settings, window_s = _event_settings(stream)
    digest = hashlib.sha256(f"{settings}{window_s}".encode() + stream.path.read_bytes())

    def compute(result: Path) -> None:
        with tempfile.TemporaryDirectory() as folder:
            for step in event_stream_commands(model, stream, Path(folder, "features.npz"), result):
                subprocess.run(step, check=True)

    scripts = "event_features event_models"
    with np.load(_cached(model, scripts, stream.name, digest.hexdigest()[:12], compute)) as saved:
        return saved["probabilities"]


def on_number_stream(model: str, stream: NumberStream) -> np.ndarray:
    """Each scored row's value and bounds, from the hand-made features."""
    setup = {it: stream.named_by(f"--{it}") for it in ("entity", "categorical")}
    settings = json.dumps(setup | {"delay_s": stream.delay_s, "rows": len(stream.truth)})
    digest = hashlib.sha256(settings.encode() + stream.path.read_bytes()).hexdigest()[:12]

    def compute(result: Path) -> None:
        with tempfile.TemporaryDirectory() as folder:
            path = Path(folder) / "features.npz"
            subprocess.run(command("number_features", stream.path, settings, path), check=True)
            subprocess.run(command("number_models", model, path, result), check=True)

    scripts = "event_features event_models number_features number_models"
    with np.load(_cached(model, scripts, stream.name, digest, compute)) as saved:
        return saved["estimates"]


def detect(detector: str, error_streams: list[np.ndarray]) -> list[list[int]]:
    """The rows at which River's "adwin" or "ddm" fires, for each stream of errors."""
    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder) / "errors.npz"
        np.savez(path, *error_streams)
        return json.loads(subprocess.check_output(command("detect", detector, path)))


def cbpe(scores: Scores, positive: int, delay: int, checkpoints: np.ndarray) -> np.ndarray:
    """Estimates by checkpoint, by whether CBPE was refitted, and by figure."""
    columns = {name: getattr(scores, name) for name in ("probabilities", "predicted", "truth")}
    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder) / "predictions.npz"
        np.savez(path, positive=positive, delay=delay, checkpoints=checkpoints, **columns)
        found = subprocess.check_output(command("cbpe", path, package="nannyml"))
        return np.array(json.loads(found))
