"""A small network with BatchNorm on Flower's Message API. The last client flips its labels."""

import torch
from flwr.app import ArrayRecord, Message, MetricRecord, RecordDict
from flwr.clientapp import ClientApp
from flwr.serverapp import ServerApp
from flwr.serverapp.strategy import FedAvg
from torch import nn

from fedwarden import Warden

FEATURES, CLASSES, ROUNDS = 20, 4, 10
CENTRES = 0.5 * torch.randn(CLASSES, FEATURES, generator=torch.Generator().manual_seed(0))

client = ClientApp()
server = ServerApp()


def make_data(seed, size):
    generator = torch.Generator().manual_seed(seed)
    labels = torch.randint(CLASSES, (size,), generator=generator)
    return CENTRES[labels] + torch.randn(size, FEATURES, generator=generator), labels


def make_model(arrays=None):
    model = nn.Sequential(nn.Linear(FEATURES, 32), nn.BatchNorm1d(32), nn.ReLU(), nn.Linear(32, CLASSES))
    if arrays is not None:
        model.load_state_dict(arrays.to_torch_state_dict())
    return model


@client.train()
def train(message, context):
    partition = context.node_config.get("partition-id", context.node_id % 2**32)
    x, y = make_data(1 + partition, 400)
    if partition == context.node_config.get("num-partitions", 0) - 1:
        y = (y + 1) % CLASSES
    model = make_model(message.content["arrays"])
    optimiser = torch.optim.SGD(model.parameters(), lr=0.2)
    for batch in torch.randperm(len(y)).split(40):
        optimiser.zero_grad()
        nn.functional.cross_entropy(model(x[batch]), y[batch]).backward()
        optimiser.step()
    content = {"arrays": ArrayRecord(model.state_dict()), "metrics": MetricRecord({"num-examples": len(y)})}
    return Message(RecordDict(content), reply_to=message)


@torch.no_grad()
def evaluate(server_round, arrays):
    x, y = make_data(1000, 2000)
    scores = make_model(arrays).eval()(x)
    loss, accuracy = (
        nn.functional.cross_entropy(scores, y).item(),
        (scores.argmax(1) == y).float().mean().item(),
    )
    print(f"round {server_round}: loss {loss:.3f}, accuracy {accuracy:.3f}")
    return MetricRecord({"loss": loss, "accuracy": accuracy})


@server.main()
def main(grid, context):
    torch.manual_seed(0)
    strategy = FedAvg(fraction_evaluate=0)
    strategy = Warden(strategy)  # The one line.
    strategy.start(grid, ArrayRecord(make_model().state_dict()), num_rounds=ROUNDS, evaluate_fn=evaluate)
