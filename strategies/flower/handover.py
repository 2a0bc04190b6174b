"""Stage 5: hand the cleared replies to the wrapped strategy, and check what it makes of them."""

from collections import Counter
from collections.abc import Callable, Mapping
from logging import ERROR
from typing import TypeVar

from flwr.serverapp.exception import AggregationError

from fedwarden.strategies.admission import cast, check_finite, is_moderate
from fedwarden.strategies.flower.journal import say
from fedwarden.strategies.flower.screening import Post, Reply
from fedwarden.strategies.updates import Arrays

T = TypeVar("T")


def hand_over(
    cleared: Mapping[int, Reply],
    post: Post,
    aggregate: Callable[[Mapping[int, Reply]], T],
    undo: Callable[[], None],
    notes: list[str],
) -> T | None:
    """What `aggregate` makes of `cleared`, or None where clients may have made it fail.

    A strategy that raises gets a second try with only the replies of the commonest form. One that
    raises on a whole round of like replies has a fault of its own, which is passed on, unless it is
    Flower's way of saying that these replies cannot be aggregated.
    """
    try:
        return aggregate(cleared)
    except Exception as error:
        forms = {node: _form(reply) for node, reply in cleared.items()}
        usual = Counter(forms.values()).most_common(1)[0][0]
        odd = [node for node in forms if forms[node] != usual]
        whole = not odd and len(cleared) == post.asked and not post.remarks
        if whole and not isinstance(error, AggregationError):
            raise
        say(ERROR, "the wrapped strategy failed", trace=True)
        failure = f"The wrapped strategy failed on {len(cleared)} replies: {error!r:.200}."
    undo()
    if not odd:
        notes.append(failure)
        return None
    notes.append(f"{failure} It was tried again without nodes {odd!s:.200}, whose replies differ in form.")
    alike = {node: reply for node, reply in cleared.items() if node not in odd}
    return hand_over(alike, post, aggregate, undo, notes)


def in_form_of(sent: Arrays, result: Arrays) -> Arrays:
    """The result, which must be finite, in the model's own dtypes: FedAvg turns counters into float64."""
    kept = {}
    for key, array in result.items():
        original = sent.get(key, array)
        kept[key] = cast(array, original.dtype) if is_moderate(array) else array
        if not is_moderate(kept[key]):
            if key not in sent or is_moderate(original):
                check_finite(key, kept[key])
            kept[key] = original  # A constant, such as a mask.
    return kept


def _form(reply: Reply) -> frozenset[object]:
    return reply.extras | {(key, type(value)) for key, value in reply.metrics.items()}
