"""Signatures of scores. Two scores are comparable only if their signatures are equal."""

import hashlib
import json
from collections.abc import Iterable, Mapping
from itertools import batched

from ..messages.errors import InputError, quote_value

PROTOCOL_VERSION = 3

_COMPONENT_NAMES = (
    "protocol version",
    "documents or gold",
    "labels",
    "tag repair",
    "counting of invalid spans",
)


def compute_signature(
    documents: Iterable[object], prompts: Mapping[str, str], repair: str, invalid_spans: str
) -> str:
    """Return the signature of a score on `documents`, with these labels and policies."""
    data_hash = compute_json_digest(documents)[:12]
    labels_hash = compute_json_digest([prompts])[:8]
    return (
        f"v{PROTOCOL_VERSION}|data:{data_hash}|labels:{labels_hash}"
        f"|repair:{repair}|invalid:{invalid_spans}"
    )


def upgrade_signature(saved_signature: str) -> str:
    """Return the signature that a saved run has after rescoring under the current protocol."""
    version, _, remainder = saved_signature.partition("|")
    is_outdated = version in (f"v{number}" for number in range(1, PROTOCOL_VERSION))
    return f"v{PROTOCOL_VERSION}|{remainder}" if is_outdated else saved_signature


def require_comparable(
    signatures: Mapping[str, str], remedy: str = "Score both under the same settings."
) -> None:
    """Raise `InputError` if `signatures`, by result name, differ. It names the components."""
    (first_name, first_signature), *other_results = signatures.items()
    for other_name, other_signature in other_results:
        mismatches = diff_signatures(first_signature, other_signature)
        if mismatches:
            descriptions = [f"{component} ({values})" for component, values in mismatches.items()]
            raise InputError(
                f"{quote_value(first_name)} and {quote_value(other_name)} can't be compared: "
                f"they differ in {' and in '.join(descriptions)}. {remedy}"
            )


def diff_signatures(first: str, second: str) -> dict[str, str]:
    """Return "X against Y" for each component in which two signatures differ, by its name."""
    components = zip(_COMPONENT_NAMES, first.split("|"), second.split("|"), strict=False)
    return {
        name: f"{first_value} against {second_value}"
        for name, first_value, second_value in components
        if first_value != second_value
    }


def compute_json_digest(values: Iterable[object]) -> str:
    """Return the SHA-256 of `values` as JSON. They are encoded in chunks, to bound memory."""
    hasher = hashlib.sha256()
    for chunk in batched(values, 1_000):
        hasher.update(json.dumps(chunk, sort_keys=True, separators=(",", ":")).encode())
    return hasher.hexdigest()
