"""Logistic regression with NumPyClient and `flwr.server.strategy`. The last client flips its labels."""

import numpy as np
from flwr.client import NumPyClient
from flwr.clientapp import ClientApp
from flwr.common import ndarrays_to_parameters
from flwr.server import ServerAppComponents, ServerConfig
from flwr.server.strategy import FedAvg
from flwr.serverapp import ServerApp

from fedwarden import Warden

FEATURES, CLASSES, ROUNDS = 20, 4, 10
CENTRES = np.random.default_rng(0).normal(0, 0.5, (CLASSES, FEATURES))


def make_data(seed, size):
    rng = np.random.default_rng(seed)
    labels = rng.integers(CLASSES, size=size)
    return CENTRES[labels] + rng.normal(size=(size, FEATURES)), labels


def probabilities(model, x):
    scores = x @ model[0] + model[1]
    scores = np.exp(scores - scores.max(1, keepdims=True))
    return scores / scores.sum(1, keepdims=True)


class Client(NumPyClient):
    def __init__(self, partition, poisons):
        self.x, self.y = make_data(1 + partition, 200)
        if poisons:
            self.y = (self.y + 1) % CLASSES

    def fit(self, parameters, config):
        for _ in range(20):
            error = probabilities(parameters, self.x) - np.eye(CLASSES)[self.y]
            parameters[0] -= 0.5 * self.x.T @ error / len(error)
            parameters[1] -= 0.5 * error.mean(0)
        return parameters, len(self.y), {}


def client_fn(context):
    partition = context.node_config.get("partition-id", context.node_id)
    return Client(
        partition, poisons=partition == context.node_config.get("num-partitions", 0) - 1
    ).to_client()


def evaluate(server_round, parameters, config):
    x, y = make_data(1000, 2000)
    predicted = probabilities(parameters, x)
    loss, accuracy = -np.log(predicted[np.arange(len(y)), y]).mean(), (predicted.argmax(1) == y).mean()
    print(f"round {server_round}: loss {loss:.3f}, accuracy {accuracy:.3f}")
    return float(loss), {"accuracy": float(accuracy)}


def server_fn(context):
    strategy = FedAvg(
        initial_parameters=ndarrays_to_parameters([np.zeros((FEATURES, CLASSES)), np.zeros(CLASSES)]),
        fraction_evaluate=0,
        evaluate_fn=evaluate,
    )
    strategy = Warden(strategy)  # The one line.
    return ServerAppComponents(strategy=strategy, config=ServerConfig(num_rounds=ROUNDS))


client = ClientApp(client_fn=client_fn)
server = ServerApp(server_fn=server_fn)
