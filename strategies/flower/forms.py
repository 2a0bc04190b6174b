"""The form of a reply: which arrays it leaves out, adds or reshapes. Its peers' replies say what is usual."""

from collections import Counter
from collections.abc import Iterable, Sequence

from flwr.app import MetricRecord

from fedwarden.strategies.admission import Refused, check_finite, real_size
from fedwarden.strategies.flower.replies import Reply, usable
from fedwarden.strategies.updates import Arrays

Form = frozenset[tuple[str, str, str, object]]
"""Each departure from what the client was sent: its kind, record, key and shape."""


def admit_forms(replies: Sequence[Reply], one_form: bool, groups: bool = True) -> list[Reply]:
    """Refuse the replies that have no size, or whose form stands alone. Gives those of the commonest form.

    Unless the strategy takes only `one_form`, `groups` of clients may leave out or add arrays together.
    """
    forms = {}
    for reply in usable(replies):
        try:
            reply.size = real_size(reply.size)
            forms[reply.client] = form_of(reply)
        except Refused as why:
            reply.refuse(why)
    if len(set(forms.values())) > 1:  # Where replies disagree, junk has no say, however much there is.
        for reply in usable(replies):
            refuse_unless_finite(reply)
    counts = Counter(forms[reply.client] for reply in usable(replies))
    usual = max(counts, key=lambda form: (counts[form], -len(form)), default=frozenset())
    agreed = 2 * counts[usual] > counts.total()
    for reply in usable(replies):
        form = forms[reply.client]
        shared = groups and counts[form] > 1 and not _clashes(form ^ usual)
        if form != usual and (one_form or (agreed and not shared)):
            reply.refuse(_difference(form, usual))
        elif one_form and form and counts[form] == 1 and counts.total() > 2:
            reply.refuse("no two replies hold the same arrays")
    return [reply for reply in usable(replies) if forms[reply.client] == usual]


def form_of(reply: Reply) -> Form:
    form: set[tuple[str, str, str, object]] = {
        ("metrics", name, "", None)
        for name, record in reply.other.items()
        if isinstance(record, MetricRecord)
    }
    for name, arrays in reply.arrays.items():
        sent = sent_as(reply, name)
        form.add(("arrays", name, "", None))
        form.update(("missing", name, key, None) for key in sent.keys() - arrays.keys())
        form.update(
            ("reshaped" if key in sent else "added", name, key, array.shape)
            for key, array in arrays.items()
            if key not in sent or sent[key].shape != array.shape
        )
    return frozenset(form)


def sent_as(reply: Reply, record: str) -> Arrays:
    """What the client was sent for one of its records. The model may come back under another name."""
    if record in reply.sent or record != model_record(reply):
        return reply.sent.get(record, {})
    return next(iter(reply.sent.values()), {})


def model_record(reply: Reply) -> str:
    """The record under the model's name, or else the one that has most of its keys."""
    name, model = next(iter(reply.sent.items()), ("", {}))
    if name in reply.arrays:
        return name
    return max(reply.arrays, key=lambda name: len(reply.arrays[name].keys() & model.keys()), default="")


def refuse_unless_finite(reply: Reply, record: str | None = None, judged: Iterable[str] = ()) -> None:
    """The `judged` keys of `record` are left to the Referee."""
    try:
        for name, arrays in reply.arrays.items():
            sent = sent_as(reply, name)
            for key in sorted(arrays.keys() - (judged if name == record else ())):
                check_finite(key, arrays[key], sent.get(key))
    except Refused as why:
        reply.refuse(why)


def _clashes(departures: Form) -> bool:
    """Whether an array has two shapes, which NumPy may broadcast without a word."""
    places = {(name, key) for _, name, key, _ in departures}
    return len(places) < len(departures) or any(kind == "reshaped" for kind, *_ in departures)


def _difference(form: Form, usual: Form) -> str:
    kind, name, key, shape = min(form - usual or usual - form, key=str)
    part = f"array {key!r:.60}" if key else f"the record of {kind} {name!r:.60}"
    if kind == "reshaped" and form - usual:
        return f"{part} has shape {shape!s:.60}, unlike its peers'"
    holds = (kind != "missing") == bool(form - usual)
    return f"{part} is not part of its peers' replies" if holds else f"{part} is missing, or of another shape"
