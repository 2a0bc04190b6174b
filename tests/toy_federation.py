"""Small NumPy federations that a Referee judges, with real training and no Flower."""

import numpy as np

from fedwarden import Referee, WardenSettings


class Softmax:
    """Softmax regression by SGD for one whole epoch, on Gaussian classes with Dirichlet label skew."""

    def __init__(self, sizes, seed, features=20, classes=6, skew=2.0, rate=0.05):
        self.sizes, self.rate, self.classes, self.rng = sizes, rate, classes, np.random.default_rng(seed)
        self.centres = self.rng.normal(0, 0.5, (classes, features))
        self.data = [self._draw(size, self.rng.dirichlet(np.full(classes, skew))) for size in sizes]
        self.test = self._draw(2000, None)
        self.first = {"w": np.zeros((features, classes), np.float32)}

    def _draw(self, size, mix):
        y = self.rng.choice(self.classes, size, p=mix)
        return self.centres[y] + self.rng.normal(size=(size, self.centres.shape[1])), y

    def train(self, client, model, relabel=lambda y: y):
        (x, y), w = self.data[client], model["w"].astype(float)
        for rows in np.array_split(self.rng.permutation(len(y)), max(1, len(y) // 32)):
            odds = np.exp(x[rows] @ w - (x[rows] @ w).max(1, keepdims=True))
            slope = odds / odds.sum(1, keepdims=True) - np.eye(self.classes)[relabel(y[rows])]
            w -= self.rate * x[rows].T @ slope / len(rows)
        return {"w": w.astype(np.float32)}

    def error(self, model):
        return np.mean((self.test[0] @ model["w"]).argmax(1) != self.test[1])


class Bowl:
    """Each client steps towards its own optimum, with noise."""

    def __init__(self, sizes, seed, shape=(300,), apart=0.1, noise=0.02, rate=0.2):
        self.sizes, self.noise, self.rate, self.rng = sizes, noise, rate, np.random.default_rng(seed)
        self.optimum = self.rng.normal(size=shape)
        self.own = [self.optimum + apart * self.rng.normal(size=shape) for _ in sizes]
        self.first = {"w": np.zeros(shape, np.float32)}

    def train(self, client, model):
        w = model["w"]
        step = self.rate * (self.own[client] - w) + self.noise * self.rng.normal(size=w.shape)
        return {"w": (w + step).astype(np.float32)}

    def error(self, model):
        return np.sqrt(np.mean((model["w"] - self.optimum) ** 2))


class Run:
    """`attacks` maps a client to f(round, sent, honest replies by client) -> its reply."""

    def __init__(self, problem, attacks=None, claims=None, present=lambda round, client: True, **settings):
        self.problem, self.attacks, self.claims, self.present = problem, attacks or {}, claims or {}, present
        self.referee = Referee(WardenSettings(**settings), seed=0)
        self.model, self.records = problem.first, []

    def play(self, rounds):
        for number in range(len(self.records) + 1, len(self.records) + rounds + 1):
            clients = [c for c in range(len(self.problem.sizes)) if self.present(number, c)]
            honest = {c: self.problem.train(c, self.model) for c in clients}
            replies = {
                c: (
                    self.attacks[c](number, self.model, honest) if c in self.attacks else honest[c],
                    self.claims.get(c, self.problem.sizes[c]),
                )
                for c in clients
            }
            ruling = self.referee.judge(number, self.model, replies)
            if ruling.models:
                mean = sum(weight * ruling.models[c]["w"] for c, weight in ruling.weights.items())
                self.model = {"w": mean.astype(np.float32)}
            self.records.append(ruling.record)
        return self

    @property
    def excluded(self):
        return {verdict.node_id for verdict in self.referee.verdicts() if verdict.excluded}

    def rounds_of(self, kind, client=None):
        return [r.round for r in self.records for e in r.events if e.kind == kind and e.node_id == client]

    def entries(self, client):
        return [entry for record in self.records for entry in record.clients if entry.node_id == client]
