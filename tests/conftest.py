"""One contract, on every backend: NumPy, emulated cards, and a real one under `-m gpu`."""

import sys
from importlib.util import find_spec

import pytest
from hypothesis import HealthCheck, settings

from gpukm.backends.cuda import check, plan, probe, sources
from gpukm.backends.numpy import pruning
from gpukm.cli import main
from tests import emulator
from tests.helpers import tune

settings.register_profile(
    "quick", derandomize=True, database=None, deadline=None, suppress_health_check=list(HealthCheck)
)
settings.load_profile("quick")

REAL_CARD = pytest.param("card", marks=pytest.mark.gpu)


LAUNCHED = set()


def pytest_addoption(parser):
    parser.addoption("--every-kernel", action="store_true", help="fail unless each one is launched")


def pytest_runtest_logreport(report):
    LAUNCHED.update(value for name, value in report.user_properties if name == "launched")


def pytest_sessionfinish(session):
    is_asked = session.config.option.every_kernel and not hasattr(session.config, "workerinput")
    if is_asked and (idle := sorted(sources.kernels().keys() - LAUNCHED)):
        print(f"\nNo test launched {', '.join(idle)}.")
        session.exitstatus = pytest.ExitCode.TESTS_FAILED


def pytest_configure(config):
    """A process has real cards or emulated ones, and must choose before CuPy is imported."""
    config.is_emulated = not config.option.markexpr.startswith("gpu") and bool(find_spec("cupy"))
    if config.is_emulated:
        emulator.install()


@pytest.fixture(autouse=True)
def _no_user_settings(monkeypatch, tmp_path_factory):
    monkeypatch.delenv("GPUKM_DEVICE", raising=False)
    monkeypatch.setenv("GPUKM_CACHE_DIR", str(tmp_path_factory.getbasetemp() / "cards"))


@pytest.fixture
def install_cupy(monkeypatch):
    """Makes `import cupy` give the object passed; None makes it fail."""

    def install(module):
        monkeypatch.setitem(sys.modules, "cupy", module)
        probe.FINDINGS.clear()
        return module

    yield install
    probe.FINDINGS.clear()


def _scale_down(monkeypatch):
    for module in (plan, pruning):
        monkeypatch.setattr(module, "PRUNING_WORK", 0)
    monkeypatch.setattr(plan, "SCANNED_ROWS", 200)
    monkeypatch.setattr(plan, "FEW_ROWS", 0)


@pytest.fixture
def emulate(request, monkeypatch):
    """Inserts an emulated card and returns it. Small problems take the paths of large ones.

    It takes `emulator.Card`'s arguments, and `edit`, which rewrites kernels to plant faults.
    The check on first use is taken as passed unless `checks`.
    """
    if not request.config.is_emulated:
        pytest.skip('the emulator needs CuPy: pip install -e ".[dev,cuda13]"')
    _scale_down(monkeypatch)
    whole_source, verdict = sources.whole_source, check.verdict

    def insert(*arguments, edit=str, checks=False, **options):
        monkeypatch.setattr(check, "verdict", verdict if checks else lambda *_: check.PASSED)
        monkeypatch.setattr(sources, "whole_source", lambda file: edit(whole_source(file)))
        probe.FINDINGS.clear()
        cards.append(emulator.insert(emulator.Card(*arguments, **options)))
        return cards[-1]

    cards = []
    yield insert
    request.node.user_properties += [("launched", name) for own in cards for name in own.launched]
    probe.FINDINGS.clear()
    emulator.remove()


def _device(request):
    if request.param == "numpy":
        _scale_down(request.getfixturevalue("monkeypatch"))
        return "cpu"
    if request.param == "card":
        _scale_down(request.getfixturevalue("monkeypatch"))
    elif request.param == "direct":
        request.getfixturevalue("emulate")(75)
        probe.probe(0).runtime.distrust_tensor_cores()
    else:
        request.getfixturevalue("emulate")(int(request.param.removeprefix("sm_")))
    return "cuda"


@pytest.fixture(params=["numpy", "sm_90", REAL_CARD])
def device(request):
    return _device(request)


@pytest.fixture(params=["numpy", "sm_90", "direct", REAL_CARD])
def any_device(request):
    """Adds a card whose tensor cores are not trusted."""
    return _device(request)


@pytest.fixture(params=["sm_90", REAL_CARD])
def cuda(request):
    """The `cupy` module, emulated or real."""
    _device(request)
    return __import__("cupy")


@pytest.fixture(params=["search", "mini-batch"])
def stage(request, monkeypatch):
    """Sends even a small default fit through the mini-batch stage, every other time."""
    if request.param == "mini-batch":
        tune(monkeypatch, cheap_work=0, affordable_work=0)
    return request.param


@pytest.fixture
def run(capsys):
    """Runs a command, and returns its exit status, output and errors."""

    def command(*arguments):
        with pytest.raises(SystemExit) as stop:
            main([str(argument) for argument in arguments])
        return stop.value.code or 0, *capsys.readouterr()

    return command
