from pathlib import Path

import pytest
import torch
from hypothesis import HealthCheck, settings
from support import PROTEIN, random_sequences, tiny_model, write_fasta

import bioseqlm
from bioseqlm.downstream import designs
from bioseqlm.models.folder import save_model
from bioseqlm.nn import _native
from bioseqlm.nn.kernels import CHOICE_VARIABLE, chosen_kernels

settings.register_profile(
    "seeded",
    derandomize=True,
    deadline=None,
    database=None,
    max_examples=60,
    suppress_health_check=[HealthCheck.function_scoped_fixture],
)
settings.load_profile("seeded")


def pytest_runtest_setup(item):
    if item.get_closest_marker("gpu") and not torch.cuda.is_available():
        pytest.skip("there is no CUDA device")


@pytest.fixture(autouse=True)
def _cpu_unless_marked(request, monkeypatch):
    """Tolerances are fp32's, and a GPU would be chosen with bf16."""
    if not request.node.get_closest_marker("gpu"):
        monkeypatch.setattr(torch.cuda, "is_available", lambda: False)


@pytest.fixture(scope="session", autouse=True)
def _own_cache(tmp_path_factory):
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("BIOSEQLM_CACHE", str(tmp_path_factory.mktemp("cache")))
        yield


@pytest.fixture(scope="session", autouse=True)
def _brief_heads():
    """The tests' rules take few passes to learn."""
    with pytest.MonkeyPatch.context() as patch:
        for design in (designs.MLP, designs.STATES_MLP, designs.ATTENTION, designs.RNN):
            patch.setitem(vars(design), "epochs", 5)
        patch.setattr("bioseqlm.downstream.head_fitting._FEWEST_STEPS", 50)
        yield


@pytest.fixture(autouse=True)
def _seed_torch():
    torch.manual_seed(0)


@pytest.fixture(scope="session")
def data():
    folder = Path(__file__).parents[2] / "shared" / "data"
    if not folder.is_dir():
        pytest.skip("../shared/data is absent")
    return folder


@pytest.fixture(scope="session")
def esm2():
    return bioseqlm.load("esm2-8m")


@pytest.fixture(scope="session")
def model_folder(tmp_path_factory):
    folder = tmp_path_factory.mktemp("model")
    save_model(tiny_model(), folder)
    return folder


@pytest.fixture
def proteins(tmp_path):
    return write_fasta(tmp_path / "proteins.fasta", random_sequences(PROTEIN, [12, 45, 7]))


@pytest.fixture
def choose_kernels(monkeypatch):
    def choose(name):
        monkeypatch.setenv(CHOICE_VARIABLE, name)
        chosen_kernels.cache_clear()

    yield choose
    chosen_kernels.cache_clear()


@pytest.fixture(params=_native.instruction_sets().split())
def kernels(request, choose_kernels):
    """Each instruction set that this CPU has, made the one in use, with threads to share the work."""
    choose_kernels(request.param)
    threads = torch.get_num_threads()
    torch.set_num_threads(max(2, threads))
    yield chosen_kernels()
    torch.set_num_threads(threads)
