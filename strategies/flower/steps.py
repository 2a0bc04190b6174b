"""The two steps of a round, each from the clients' replies down to the wrapped strategy's result."""

from collections.abc import Sequence
from dataclasses import replace
from statistics import mode
from typing import Any

from fedwarden.errors import FedwardenError
from fedwarden.records import RoundRecord
from fedwarden.strategies.admission import Refused
from fedwarden.strategies.buffers import first_of
from fedwarden.strategies.flower.aggregation import Aggregate, aggregate, mended, recast
from fedwarden.strategies.flower.common import Common, find_common
from fedwarden.strategies.flower.exchanges import LOSS, Exchange
from fedwarden.strategies.flower.forms import admit_forms, refuse_unless_finite
from fedwarden.strategies.flower.inner_state import option
from fedwarden.strategies.flower.metrics import doubted, drop_doubted, evaluation_sizes, means
from fedwarden.strategies.flower.replies import Reply, usable
from fedwarden.strategies.flower.side_arrays import bound_side_arrays
from fedwarden.strategies.referee import Referee, Ruling
from fedwarden.strategies.updates import Arrays


def judge(
    referee: Referee, exchange: Exchange, replies: Sequence[Reply], groups: bool
) -> tuple[Ruling, list[Reply]]:
    """The Referee's ruling, and the replies that it lets pass, with their arrays and sizes as ruled."""
    common = _admit(replies, admit_forms(replies, exchange.one_form, groups))
    _bound(exchange, usable(replies), common)
    models = {reply.client: (common.model(reply), reply.size) for reply in usable(replies)}
    own = {client: common.origins[client] for client in models if common.origins[client] is not common.sent}
    ruling = referee.judge(
        exchange.number,
        common.sent,
        models,
        refused={reply.client: reply.remarks[0] for reply in replies if reply.status == "refused"},
        remarks={reply.client: "; ".join(reply.remarks) for reply in usable(replies) if reply.remarks},
        absent=sorted(reply.client for reply in replies if reply.status == "absent"),
        origins=own,
    )
    if 2 * _count(common.sent) < _count(common.example.get(common.record, {})):
        ruling.record.notes.append("Most of the replies' values are not common to all, and are only bounded.")
    absent = {reply.client: "".join(reply.remarks) for reply in replies if reply.status == "absent"}
    for entry in ruling.record.clients:
        entry.reason = absent.get(entry.node_id, entry.reason)
    # In the order of arrival, in which the wrapped strategy alone would have summed them.
    passed = [reply for reply in replies if reply.client in ruling.models]
    for reply in passed:
        common.put_back(reply, models[reply.client][0], ruling.models[reply.client])
        reply.size = ruling.sizes[reply.client]
    return ruling, passed


def train(
    exchange: Exchange, methods: Any, given: Arrays, ruling: Ruling, passed: Sequence[Reply]
) -> Aggregate:
    """The wrapped strategy's result. It is put right only where the record says so, and in its dtypes."""
    result = aggregate(exchange, methods, passed, given) if passed else Aggregate()
    _reweigh(ruling.record, result.used)
    if result.model is None:
        if passed and (result.errors or len(passed) < len(ruling.record.clients)):
            result.notes.append(
                f"The wrapped strategy made no model of {len(passed)} replies, so the old one stays."
            )
        return result
    models, sizes = [ruling.models[reply.client] for reply in result.used], [one.size for one in result.used]
    if buffers := mended(result.model, given, models, sizes):
        result.notes.append(
            f"The wrapped strategy made buffer {first_of(list(buffers))} negative or not finite, "
            "so it is the mean of the clients'."
        )
    result.model = {**result.model, **recast(result.model, given, models[0]), **buffers}
    return result


def stop_if_all_refused(record: RoundRecord, replies: Sequence[Reply], result: Aggregate) -> None:
    """Errors do not count, since a client may get over one."""
    answered = {reply.client for reply in replies if reply.received is not None}
    entries = [entry for entry in record.clients if entry.node_id in answered]
    if entries and (result.errors or all(entry.status == "refused" for entry in entries)):
        why = result.notes[0] if result.errors else f"{mode(entry.reason for entry in entries)}."
        raise FedwardenError(
            f"Warden can use no reply of round {record.round}, so nothing would be trained: {why} "
            'Change what the clients return, or use WardenSettings(mode="observe")'
        ) from next(iter(result.errors), None)


def evaluate(referee: Referee, exchange: Exchange, methods: Any, replies: Sequence[Reply]) -> Aggregate:
    """The wrapped strategy's figures. Beside one that Warden has changed stands the plain mean."""
    replies = [reply for reply in replies if not referee.is_excluded(reply.client)]
    admit_forms(replies, exchange.one_form)
    plain = means(usable(replies))
    for reply in usable(replies):
        refuse_unless_finite(reply)
    for reply in doubted(usable(replies), LOSS):
        reply.refuse("its loss is far from its peers'")
    drop_doubted(passed := usable(replies))
    bound_side_arrays(passed, Common())
    verdicts = {reply.client: verdict for reply in replies if (verdict := referee.verdict(reply.client))}
    sizes = evaluation_sizes({reply.client: reply.size for reply in passed}, verdicts, referee.settings)
    passed = [replace(reply, size=sizes[reply.client]) for reply in passed]
    result = aggregate(exchange, methods, passed, {}) if passed else Aggregate()
    for reply in (reply for reply in replies if reply.remarks and reply.status != "absent"):
        name = verdicts[reply.client].name if reply.client in verdicts else f"node {reply.client}"
        outcome = "refused" if reply.status == "refused" else "mended"
        result.notes.append(f"The evaluation from {name} was {outcome}: {'; '.join(reply.remarks)}.")
    guarded = means(result.used if len(result.used) < len(passed) else passed)
    for key in (key for key in plain if result.used and plain[key] != guarded.get(key)):
        result.metrics[f"warden/plain/{'loss' if key == LOSS else key}"] = plain[key]
    return result


def _admit(replies: Sequence[Reply], usual: Sequence[Reply]) -> Common:
    common = Common()
    majority = {reply.client for reply in usual} if 2 * len(usual) > len(usable(replies)) else set()
    # Where nothing is common to all, the fault is that of a minority, or else of the pipeline.
    for spared in (majority, set()):
        try:
            common = find_common(usable(replies), usual) if usable(replies) else common
            break
        except Refused as why:
            for reply in (reply for reply in usable(replies) if reply.client not in spared):
                reply.refuse(why)
    for reply in usable(replies):
        refuse_unless_finite(reply, common.record, common.sent)
    return common


def _bound(exchange: Exchange, replies: Sequence[Reply], common: Common) -> None:
    """All in the replies that the Referee does not see."""
    if key := option(exchange.inner, "train_loss_key"):
        for reply in doubted(replies, key, weighs=True):
            reply.refuse(f"its {key!r}, by which the strategy weighs it, is far from its peers'")
    if exchange.averages:  # Where the user's own code reads the metrics, they stay as they are.
        drop_doubted(usable(replies))
    bound_side_arrays(usable(replies), common)


def _count(arrays: Arrays) -> int:
    return sum(array.size for array in arrays.values())


def _reweigh(record: RoundRecord, used: Sequence[Reply]) -> None:
    sizes = {reply.client: reply.size for reply in used}
    total = sum(sizes.values()) or 1
    for entry in record.clients:
        entry.weight = sizes.get(entry.node_id, 0) / total
        if entry.status == "used" and entry.node_id not in sizes:
            entry.status, entry.reason = "refused", "the wrapped strategy failed with its reply"
