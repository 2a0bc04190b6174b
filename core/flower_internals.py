"""Every use of a private Flower name stands here."""

from flwr.supercore.task_identity import TaskIdentity

SERVER_NODE_ID = 1


def allow_instructions(run_id: int = 1) -> None:
    """Let strategies build instruction messages outside Flower's own runtime."""
    TaskIdentity.task_id = 1
    TaskIdentity.run_id = run_id
    TaskIdentity.node_id = SERVER_NODE_ID
