"""fedwarden's ClientApp, unless the node config makes the node write a false or unreadable reply body."""

from flwr.app import Message, MetricRecord
from flwr.clientapp import ClientApp

FORGERS_SIZE = 77
app = ClientApp()


@app.train()
@app.evaluate()
def answer(message, context):
    config = context.node_config
    if "data" in config:
        from fedwarden.client.app import app as honest

        return honest(message, context)
    message.content["metrics"] = MetricRecord({"num-examples": FORGERS_SIZE})
    reply = Message(message.content, reply_to=message)
    if "pose-as" in config:
        forged = Message(message.content, reply_to=message)
        forged.metadata.__dict__["_src_node_id"] = int(config["pose-as"])
        body = forged.deflate()
    else:
        head, divider, rest = reply.deflate().partition(b"\x00")
        body = head + divider + b"\xff" * len(rest)
    # The SuperLink checks the envelope, which stays true. The ServerApp reads this body.
    reply.deflate = lambda: body
    return reply
