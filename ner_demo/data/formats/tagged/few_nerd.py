"""Few-NERD's rows. A mention is a run of equal fine tags, whichever label set is requested."""

from typing import Any

from ....core.labels import derive_prompt_name
from ....io.rows import Rows
from ....messages.errors import InputError, quote_value
from ...entries import Entry, ParsedSource, Source
from . import token_rows

_FINE_TAGS = """
    O art-broadcastprogram art-film art-music art-other art-painting art-writtenart
    building-airport building-hospital building-hotel building-library building-other
    building-restaurant building-sportsfacility building-theater
    event-attack/battle/war/militaryconflict event-disaster event-election event-other
    event-protest event-sportsevent location-GPE location-bodiesofwater location-island
    location-mountain location-other location-park location-road/railway/highway/transit
    organization-company organization-education organization-government/governmentagency
    organization-media/newspaper organization-other organization-politicalparty
    organization-religion organization-showorganization organization-sportsleague
    organization-sportsteam other-astronomything other-award other-biologything
    other-chemicalthing other-currency other-disease other-educationaldegree other-god
    other-language other-law other-livingthing other-medical person-actor person-artist/author
    person-athlete person-director person-other person-politician person-scholar person-soldier
    product-airplane product-car product-food product-game product-other product-ship
    product-software product-train product-weapon
""".split()  # noqa: SIM905
_RESTRICTED_LABELS = ("person", "organization", "location")


def read_rows(rows: Rows, source: Source) -> ParsedSource:
    """Read Few-NERD rows, and map their fine labels to the label set in the options."""
    class_names = token_rows.read_class_names(rows, source, "fine_ner_tags") or _FINE_TAGS
    fine_labels = [name for name in class_names if name != "O"]
    label_mapping = _build_label_mapping(fine_labels, source.options.label_set)

    def read_row(index: int, row: Any) -> Entry:
        tokens = token_rows.validate_tokens(row["tokens"])
        tags = token_rows.resolve_tag_names(row["fine_ner_tags"], class_names, len(tokens))
        if unknown_tags := set(tags) - {"O"} - label_mapping.keys():
            tag = next(iter(unknown_tags))
            raise InputError(f"{quote_value(tag)} is not one of Few-NERD's fine tags. Correct it.")
        return Entry(index, row.get("id"), None, tags, tokens)

    shape = '{"id": "1", "tokens": ["Lima"], "fine_ner_tags": [21]}'
    parsed = token_rows.decode_entries(rows.map_rows(read_row, shape), rows, source)
    # Map the labels after decoding, so that an actor beside a politician stays two mentions.
    for entry in parsed.entries:
        mapped_runs = ((start, stop, label_mapping[label]) for start, stop, label in entry.entities)
        entry.entities[:] = [run for run in mapped_runs if run[2] is not None]
    parsed.labels = {label: _build_prompt_name(label) for label in label_mapping.values() if label}
    parsed.info |= {"label_set": source.options.label_set, "label_mapping": label_mapping}
    if source.options.label_set == "restricted":
        parsed.notes.append(
            "This is a restricted task: only Few-NERD's person, organization and location "
            "mentions are kept, so its scores can't be compared with published Few-NERD results."
        )
    return parsed


def _build_label_mapping(fine_labels: list[str], label_set: str) -> dict[str, str | None]:
    """Map each of `fine_labels` to its label in `label_set`, or to None if it is excluded."""
    if label_set == "fine":
        return {label: label for label in fine_labels}
    label_mapping: dict[str, str | None] = {}
    for label in fine_labels:
        coarse_label = label.partition("-")[0]
        is_excluded = label_set == "restricted" and coarse_label not in _RESTRICTED_LABELS
        label_mapping[label] = None if is_excluded else coarse_label
    return label_mapping


def _build_prompt_name(label: str) -> str:
    """Return "actor" for `person-actor`, and "other person" for `person-other`."""
    coarse_label, _, subtype = label.partition("-")
    if subtype == "other":
        return f"other {coarse_label}"
    return " or ".join(derive_prompt_name(name) for name in (subtype or coarse_label).split("/"))
