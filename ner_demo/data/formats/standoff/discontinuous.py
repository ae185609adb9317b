"""Discontinuous mentions, which brat, BioC and i2b2 can represent and a span can't."""

from ....messages.errors import InputError, quote_value
from ....text.words import Bounds


def resolve_fragments(mention: str, fragments: Bounds, policy: str) -> Bounds:
    """Return the bounds that represent `fragments` under the `--discontinuous` `policy`."""
    if policy == "error":
        offsets = ";".join(f"{start} {end}" for start, end in fragments)
        raise InputError(
            f"{quote_value(mention)} is discontinuous ({offsets}), and a span must be one stretch "
            "of text. Decide with `--discontinuous`: split (a span for each part), cover (one span "
            "over all parts) or drop."
        )
    if policy == "cover":
        return [(min(fragments)[0], max(end for _, end in fragments))]
    return fragments if policy == "split" else []
