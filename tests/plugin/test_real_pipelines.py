"""Published ways to federate, with real training, by honest sites and beside a liar."""

import numpy as np
import pytest
from pipeline_rig import APIS, Pipeline, mean
from plugin_rig import assert_same

torch = pytest.importorskip("torch")
nn = torch.nn
FEATURES, CLASSES, NODES, LIAR = 20, 4, range(10, 16), 15
CENTRES = np.random.default_rng(0).normal(0, 0.6, (CLASSES, FEATURES))


def data(node, size=160):
    rng = np.random.default_rng(node)
    y = rng.integers(CLASSES, size=size)
    return (CENTRES[y] + rng.normal(size=(size, FEATURES))).astype(np.float32), y


def listed(values):
    return {str(place): np.array(value) for place, value in enumerate(values)}


def averaging(api, first, step):
    def combine(state, replies):
        state["model"] = mean(list(replies.values()))

    return Pipeline(api, NODES, lambda state, node: {"arrays": state.get("model", first)}, step, combine)


class LoRA(nn.Module):
    def __init__(self):
        super().__init__()
        self.base = nn.Linear(FEATURES, 16).requires_grad_(False)
        self.lora_a, self.lora_b = nn.Linear(FEATURES, 4, bias=False), nn.Linear(4, 16, bias=False)
        nn.init.zeros_(self.lora_b.weight)

    def forward(self, x):
        return self.base(x) + self.lora_b(self.lora_a(x))


def personalised(api, shared, first_layer=lambda: nn.Linear(FEATURES, 16)):
    """The server keeps and sends the whole model. Sites return the `shared` arrays and keep the others."""

    def network():
        torch.manual_seed(0)
        return nn.Sequential(first_layer(), nn.BatchNorm1d(16), nn.ReLU(), nn.Linear(16, CLASSES))

    first, own = {key: value.numpy() for key, value in network().state_dict().items()}, {}
    keys = [key for key in first if shared(key)]

    def step(node, number, sent):
        net = own[node] = own[node] if number > 1 else network()
        given = dict(zip(first, sent["arrays"].values(), strict=True))
        net.load_state_dict({key: torch.tensor(given[key]) for key in keys}, strict=False)
        for x, y in zip(*(torch.tensor(one).split(32) for one in data(node)), strict=True):
            net.zero_grad()
            nn.functional.cross_entropy(net(x), y).backward()
            for weight in (one for one in net.parameters() if one.requires_grad):
                weight.data -= 0.1 * weight.grad
        return {"arrays": {key: net.state_dict()[key].numpy().copy() for key in keys}}, 160

    def combine(state, replies):
        state["model"] = first | dict(zip(keys, mean(list(replies.values())).values(), strict=True))

    return Pipeline(api, NODES, lambda state, node: {"arrays": state.get("model", first)}, step, combine)


def gradient(w, x, y):
    scores = np.exp(x @ w - (x @ w).max(1, keepdims=True))
    return x.T @ (scores / scores.sum(1, keepdims=True) - np.eye(CLASSES)[y]) / len(y)


def scaffold(api):
    """The control variate travels in a second record, or in the legacy API after the model."""
    zero, own = np.zeros((FEATURES, CLASSES)), {}

    def both(w, c):
        return {"arrays": {"0": w}, "control": {"0": c}} if api == "message" else {"arrays": listed([w, c])}

    def step(node, number, sent):
        (start, c), old = (
            (one for held in sent.values() for one in held.values()),
            own[node] if number > 1 else zero,
        )
        w = start
        for _ in range(5):
            w = w - 0.1 * (gradient(w, *data(node)) - old + c)
        own[node] = old - c + (start - w) / 0.5
        return both(w, own[node] - old), 160

    def combine(state, replies):
        replies = list(replies.values())
        w, change = (one for name in replies[0][0] for one in mean(replies, name).values())
        state["model"] = {"w": w, "c": state.get("model", {"c": zero})["c"] + change}

    return Pipeline(
        api, NODES, lambda state, _: both(*state.get("model", {0: zero, 1: zero}).values()), step, combine
    )


def clustered(api):
    """Two sites number the classes otherwise, and have a model of their own."""

    def step(node, number, sent):
        (x, y), w = data(node), sent["arrays"]["0"]
        for _ in range(5):
            w = w - 0.1 * gradient(w, x, (y + (node < 12)) % CLASSES)
        return {"arrays": {"0": w}}, 160

    def combine(state, replies):
        for group in {node < 12 for node in replies}:
            state[group] = mean([reply for node, reply in replies.items() if (node < 12) == group])

    first = {
        group: listed([np.random.default_rng(group).normal(0, 0.2, (FEATURES, CLASSES))]) for group in (0, 1)
    }
    return Pipeline(api, NODES, lambda state, node: {"arrays": (first | state)[node < 12]}, step, combine)


def scikit_learn(api):
    linear = pytest.importorskip("sklearn.linear_model")

    def step(node, number, sent):
        model = linear.LogisticRegression(max_iter=3, warm_start=True)
        model.coef_, model.intercept_ = sent["arrays"].values()
        model.fit(*data(node))
        return {"arrays": listed([model.coef_, model.intercept_])}, 160

    return averaging(api, listed([np.zeros((CLASSES, FEATURES)), np.zeros(CLASSES)]), step)


def keras_with_a_louder_site(api):
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("KERAS_BACKEND", "torch")
        keras = pytest.importorskip("keras")
    keras.utils.set_random_seed(0)
    layers = keras.layers
    hidden = [layers.Dense(16), layers.BatchNormalization(), layers.ReLU(), layers.Dense(CLASSES)]
    net = keras.Sequential([keras.Input((FEATURES,)), *hidden])
    net.compile(keras.optimizers.SGD(0.1), keras.losses.SparseCategoricalCrossentropy(from_logits=True))

    def step(node, number, sent):
        net.set_weights(list(sent["arrays"].values()))
        x, y = data(node)
        net.train_on_batch(x * (2 if node == 10 else 1), y)
        return {"arrays": listed(net.get_weights())}, 160

    return averaging(api, listed(net.get_weights()), step)


PIPELINES = {
    "FedPer": lambda api: personalised(api, lambda key: key[0] != "3"),
    "FedBN": lambda api: personalised(api, lambda key: key[0] != "1"),
    "LoRA": lambda api: personalised(api, lambda key: "lora" in key, LoRA),
    "SCAFFOLD": scaffold,
    "clustered": clustered,
    "scikit-learn": scikit_learn,
    "Keras": keras_with_a_louder_site,
}


@pytest.mark.filterwarnings("ignore:lbfgs failed to converge")
@pytest.mark.parametrize("api", APIS)
@pytest.mark.parametrize("name", PIPELINES)
def test_honest_sites_get_the_strategys_own_model_and_a_liar_does_not_get_in(name, api):
    pipeline = PIPELINES[name](api)
    own, (guarded, records) = pipeline.alone(4), pipeline.guarded(4)
    assert not [entry for one in records for entry in one.clients if entry.status != "used" or entry.reason]
    for part in own:
        assert_same(guarded[part], own[part])

    def lying(node, number, sent):
        records, size = honest(node, number, sent)
        if node == LIAR:
            held = [*records.values()][-1]
            key = [key for key in held if held[key].ndim == 2][-1]
            held[key] = held[key] + 50
        return records, size

    honest, pipeline.step = pipeline.step, lying
    attacked, records = pipeline.guarded(4)
    assert {entry.node_id for entry in records[-1].clients if entry.status != "used" or entry.reason} == {
        LIAR
    }
    for part in own:
        assert_same(attacked[part], own[part], 0.3)
