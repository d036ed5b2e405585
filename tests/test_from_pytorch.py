"""docs/from-pytorch.md against PyTorch itself: the page's recipe for moving weights, and the rows of its table."""

import pickle
import re
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import pytest

import xpnn

PAGE = Path(__file__).parents[1] / "docs/from-pytorch.md"
rng = np.random.default_rng(0)
X = rng.normal(size=(40, 8)).astype(np.float32)
OUTPUTS = 3
CLASSES, Y = rng.integers(OUTPUTS, size=40), rng.uniform(size=(40, OUTPUTS)).astype(np.float32)
CLOSE = {"rtol": 1e-4, "atol": 1e-5}


@pytest.fixture(autouse=True)
def torch(backend_name):
    if backend_name != "torch":
        pytest.skip("needs --backend torch")
    import torch

    torch.manual_seed(0)
    return torch


@pytest.fixture
def nn(torch):
    return torch.nn


@pytest.fixture
def page(torch):
    """What the page's blocks define."""
    names = {"xpnn": xpnn}
    _, *blocks = re.findall(r"(?ms)^```python\n(.*?)^```$", PAGE.read_text(encoding="utf-8"))  # the first only trains
    for code in blocks:
        exec(code, names)
    return SimpleNamespace(**names)


@pytest.fixture
def assert_same_outputs(torch):
    def compare(model, net):
        np.testing.assert_allclose(net.predict(X), model.eval()(torch.from_numpy(X)).detach(), **CLOSE)

    return compare


@pytest.fixture
def twins(page, nn):
    """One linear layer in each library, with the same weights."""
    model, net = nn.Sequential(nn.Linear(8, OUTPUTS)), xpnn.MLP([8, OUTPUTS])
    page.copy_from_torch(model, net)
    return model, net


def train(torch, model, optimizer, steps=5, clip_norm=None):
    for _ in range(steps):
        optimizer.zero_grad()
        torch.nn.functional.cross_entropy(model(torch.from_numpy(X)), torch.from_numpy(CLASSES)).backward()
        if clip_norm:
            torch.nn.utils.clip_grad_norm_(model.parameters(), clip_norm)
        optimizer.step()


def train_ours(net, optimizer, steps=5):
    xpnn.Trainer(net, "cross_entropy", optimizer, batch_size=None).fit(X, CLASSES, epochs=steps)


@pytest.mark.parametrize("backend", ["numpy", "torch"])
def test_a_trained_model_moves_to_xpnn(page, torch, assert_same_outputs, backend):
    train(torch, page.model.train(), torch.optim.Adam(page.model.parameters(), 0.05))  # to make all vectors differ
    page.copy_from_torch(page.model, page.net.to(backend))
    assert_same_outputs(page.model, page.net)


@pytest.mark.parametrize("backend", ["numpy", "torch"])
def test_a_trained_network_moves_to_pytorch(page, assert_same_outputs, backend):
    train_ours(page.net.to(backend), xpnn.Adam(0.05))
    page.copy_to_torch(page.net, page.model)
    assert_same_outputs(page.model, page.net)


def test_a_stored_network_still_lists_its_weights_in_pytorchs_order(page, assert_same_outputs, tmp_path):
    train_ours(page.net, xpnn.Adam(0.05))
    page.net.save(tmp_path / "net.safetensors")
    for net in (xpnn.load(tmp_path / "net.safetensors"), pickle.loads(pickle.dumps(page.net))):
        page.copy_to_torch(net, page.model)
        assert_same_outputs(page.model, net)


def test_a_deep_mlp_with_layers_of_one_unit_moves_both_ways(page, nn, assert_same_outputs):
    widths = [8, 1, *[4] * 10, 1]  # "10.W" would sort before "2.W"
    layers = [layer for i in range(12) for layer in (nn.Linear(widths[i], widths[i + 1]), nn.Tanh())]
    model = nn.Sequential(*layers[:-1])
    source, target = xpnn.MLP(widths, "tanh", seed=0), xpnn.MLP(widths, "tanh", seed=1)
    page.copy_to_torch(source, model)
    page.copy_from_torch(model, target)
    assert_same_outputs(model, source)
    assert_same_outputs(model, target)


@pytest.mark.parametrize("layer", [xpnn.Dense(8, 3, bias=False), xpnn.Dense(8, 1), xpnn.Dense(3, 8)], ids=repr)
def test_layers_that_do_not_match_are_refused(page, nn, layer):
    model, net = nn.Sequential(nn.Linear(8, 3)), xpnn.Network([layer])
    with pytest.raises(ValueError, match="shorter|shape"):
        page.copy_from_torch(model, net)
    with pytest.raises((ValueError, RuntimeError), match="shorter|size mismatch"):
        page.copy_to_torch(net, model)


@pytest.mark.parametrize(
    "name", ["Identity", "ReLU", "LeakyReLU", "ELU", "SELU", "SiLU", "GELU", "Softplus", "Mish", "Tanh", "Sigmoid"]
)
def test_activations_of_one_name_agree(page, nn, assert_same_outputs, name):
    theirs = nn.GELU(approximate="tanh") if name == "GELU" else getattr(nn, name)()
    model = nn.Sequential(nn.Linear(8, 5), theirs)
    net = xpnn.Network([xpnn.Dense(8, 5, getattr(xpnn.activations, name)())], seed=0)
    page.copy_to_torch(net, model)
    assert_same_outputs(model, net)


def test_pytorchs_default_gelu_differs_by_up_to_five_ten_thousandths(torch, nn):
    z = np.linspace(-6, 6, 1000)
    gap = np.abs(xpnn.activations.GELU().forward(np, z) - nn.GELU()(torch.from_numpy(z)).numpy())
    assert 4e-4 < gap.max() < 5e-4


def test_the_pages_exact_gelu_is_pytorchs_default(page, nn, assert_same_outputs):
    model, net = nn.Sequential(nn.Linear(8, 5), nn.GELU()), xpnn.Network([xpnn.Dense(8, 5, page.ExactGELU())], seed=0)
    page.copy_to_torch(net, model)
    assert_same_outputs(model, net)


def test_a_data_loader_trains_as_its_batches_do(torch):
    loader = torch.utils.data.DataLoader(torch.utils.data.TensorDataset(*map(torch.from_numpy, (X, CLASSES))), 8)
    nets = [xpnn.MLP([8, OUTPUTS], seed=0) for _ in range(2)]
    for net, data in zip(nets, [(loader,), (X, CLASSES)], strict=True):
        xpnn.Trainer(net, "cross_entropy", batch_size=8, shuffle=False).fit(*data, epochs=2)
    np.testing.assert_allclose(nets[0].predict(X), nets[1].predict(X), **CLOSE)


def test_layers_have_pytorchs_defaults(nn):
    assert xpnn.Dropout().p == nn.Dropout().p
    assert xpnn.LayerNorm(2).eps == nn.LayerNorm(2).eps
    assert (xpnn.BatchNorm(2).eps, xpnn.BatchNorm(2).momentum) == (nn.BatchNorm1d(2).eps, nn.BatchNorm1d(2).momentum)


def test_normalizations_train_as_pytorchs_do(page, torch, nn, assert_same_outputs):
    model = nn.Sequential(nn.Linear(8, 6), nn.BatchNorm1d(6), nn.Tanh(), nn.LayerNorm(6), nn.Linear(6, OUTPUTS))
    normalizations = [xpnn.BatchNorm(6), xpnn.Activation("tanh"), xpnn.LayerNorm(6)]
    net = xpnn.Network([xpnn.Dense(8, 6), *normalizations, xpnn.Dense(6, OUTPUTS)])
    page.copy_from_torch(model, net)
    train(torch, model, torch.optim.SGD(model.parameters(), 0.1))
    train_ours(net, xpnn.SGD(0.1))
    assert_same_outputs(model, net)


@pytest.mark.parametrize(
    ("theirs", "ours", "factor"),
    [
        ("MSELoss", "squared_error", OUTPUTS / 2),
        ("L1Loss", "absolute_error", OUTPUTS),
        ("HuberLoss", "huber", OUTPUTS),
        ("BCEWithLogitsLoss", "binary_cross_entropy", OUTPUTS),
        ("PoissonNLLLoss", "poisson", OUTPUTS),
        ("CrossEntropyLoss", "cross_entropy", 1),
    ],
)
def test_a_loss_is_pytorchs_times_a_factor(twins, torch, nn, theirs, ours, factor):
    model, net = twins
    y = CLASSES if ours == "cross_entropy" else Y
    expected = getattr(nn, theirs)()(model(torch.from_numpy(X)), torch.from_numpy(y)).item()
    assert xpnn.Trainer(net, ours).evaluate(X, y)["loss"] == pytest.approx(factor * expected, rel=1e-5)


def test_class_weights_are_divided_by_the_number_of_examples(twins, torch, nn):
    model, net = twins
    weights = np.array([1, 2, 5], np.float32)
    theirs = nn.CrossEntropyLoss(torch.from_numpy(weights))(model(torch.from_numpy(X)), torch.from_numpy(CLASSES))
    ours = xpnn.Trainer(net, xpnn.losses.CrossEntropy(class_weights=weights)).evaluate(X, CLASSES)["loss"]
    assert ours == pytest.approx(theirs.item() * weights[CLASSES].mean(), rel=1e-5)


@pytest.mark.parametrize(
    ("name", "options"),
    [
        *((name, {}) for name in ("SGD", "Adam", "AdamW", "RMSprop")),
        *((name, {"lr": 0.05, "weight_decay": 0.3}) for name in ("SGD", "Adam", "AdamW", "RMSprop")),
        ("SGD", {"lr": 0.1, "momentum": 0.9, "nesterov": True}),
        ("RMSprop", {"momentum": 0.9}),
    ],
)
def test_optimizers_take_pytorchs_steps(twins, torch, assert_same_outputs, name, options):
    model, net = twins
    train(torch, model, getattr(torch.optim, name)(model.parameters(), **options))
    train_ours(net, getattr(xpnn, name)(**options))
    assert_same_outputs(model, net)


def test_clipping_and_parameter_groups_are_settings_of_the_optimizer(twins, torch, assert_same_outputs):
    model, net = twins
    groups = [{"params": [model[0].weight]}, {"params": [model[0].bias], "lr": 0.25, "weight_decay": 0}]
    train(torch, model, torch.optim.SGD(groups, 0.5, weight_decay=0.1), clip_norm=0.1)
    train_ours(net, xpnn.SGD(0.5, weight_decay=0.1, clip_norm=0.1, lr_factors={"0.b": 0.5}, no_decay=["0.b"]))
    assert_same_outputs(model, net)


def test_muon_steps_like_pytorchs_when_that_matches_adamw(page, torch, nn):
    model, net = nn.Sequential(nn.Linear(8, 6, bias=False)), xpnn.Network([xpnn.Dense(8, 6, bias=False)])
    page.copy_from_torch(model, net)
    start = net.weights()["0.W"]
    theirs = torch.optim.Muon(model.parameters(), adjust_lr_fn="match_rms_adamw")
    assert (theirs.defaults["weight_decay"], xpnn.Muon().weight_decay) == (0.1, 0.01)
    train(torch, model, theirs)
    train_ours(net, xpnn.Muon(weight_decay=0.1))
    step, expected = net.weights()["0.W"] - start, model[0].weight.detach().numpy() - start
    assert np.linalg.norm(step - expected) < 0.1 * np.linalg.norm(expected)  # PyTorch orthogonalizes in bfloat16


def rates_of(torch, name, *arguments, steps=20):
    optimizer = torch.optim.SGD([torch.zeros(1)], 0.1)
    scheduler, rates = getattr(torch.optim.lr_scheduler, name)(optimizer, *arguments), []
    for _ in range(steps):
        rates.append(optimizer.param_groups[0]["lr"])
        optimizer.step()
        scheduler.step()
    return rates


@pytest.mark.parametrize(
    ("theirs", "ours"),
    [
        (("StepLR", 6), xpnn.schedules.Step(0.1, 6)),
        (("ExponentialLR", 0.9), xpnn.schedules.Exponential(0.1, 0.9)),
        (("CosineAnnealingLR", 20), xpnn.schedules.Cosine(0.1, 20)),
        (("OneCycleLR", 0.1, 20), xpnn.schedules.OneCycle(0.1, 20)),
    ],
)
def test_a_schedule_is_a_scheduler_that_steps_with_each_batch(torch, theirs, ours):
    np.testing.assert_allclose(ours(np, np.arange(20.0)), rates_of(torch, *theirs))


def test_only_pytorchs_cosine_rises_again(torch):
    assert rates_of(torch, "CosineAnnealingLR", 10)[15] == pytest.approx(0.05)
    assert xpnn.schedules.Cosine(0.1, 10)(np, np.array(15.0)) == 0


def test_a_plateau_lowers_the_rate_one_epoch_sooner(torch):
    scheduler = torch.optim.lr_scheduler.ReduceLROnPlateau(torch.optim.SGD([torch.zeros(1)], 1.0))
    theirs, ours = [], []

    def record(trainer, logs):
        scheduler.step(logs["val_loss"])
        theirs.append(scheduler.get_last_lr()[0])
        ours.append(trainer.lr_factor)

    trainer = xpnn.Trainer(xpnn.MLP([8, OUTPUTS], seed=0), "cross_entropy", xpnn.SGD(0.0))
    trainer.fit(X, CLASSES, 13, validation=(X, CLASSES), callbacks=[xpnn.ReduceOnPlateau(), record])
    assert (ours.index(0.1), theirs.index(0.1)) == (10, 11)
