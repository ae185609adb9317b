"""UIMA CAS JSON 0.4, as INCEpTION exports it. Each CAS is one document."""

from collections.abc import Iterable
from typing import Any, NamedTuple

from ....core.offsets import DEFAULT_OFFSETS, create_offset_converter
from ....io.rows import Rows, read_json_rows
from ....messages.errors import InputError, format_list, quote_value
from ....messages.option_names import format_option_names
from ...entries import Entry, ParsedSource, Source, make_span_dict
from ..row_values import parse_gold_tokens

_SHAPE = '{"%FEATURE_STRUCTURES": [{"%TYPE": "uima.cas.Sofa", "sofaString": "Lima"}, ...]}'
_NER_PACKAGE = "de.tudarmstadt.ukp.dkpro.core.api.ner.type."
_NAMED_ENTITY = f"{_NER_PACKAGE}NamedEntity"
_TOKEN = "de.tudarmstadt.ukp.dkpro.core.api.segmentation.type.Token"
#: The types of these packages belong to UIMA, DKPro Core and INCEpTION, not to a project's layers.
_BUILT_IN_PACKAGES = ("uima.", "de.tudarmstadt.ukp.", "org.dkpro.")
_OFFSET_UNITS = {"UTF-16": "utf16", "UTF-8": "utf8", "UTF-32": DEFAULT_OFFSETS}
#: The key under which `load_rows` adds the file's name to a CAS.
_FILE_KEY = "_file"


class _View(NamedTuple):
    text: str
    #: Its annotations by layer. The subtypes of NamedEntity are in the NamedEntity layer.
    layers: dict[str, list[dict[str, Any]]]
    offset_unit: str


def load_rows(source: Source) -> Rows:
    """Return a row for the file, or for each `.json` file of the directory, at `source.path`."""
    is_directory = source.path.is_dir()
    paths = sorted(source.path.rglob("*.json")) if is_directory else [source.path]
    root_directory = source.path if is_directory else source.path.parent
    raw_rows = []
    row_paths = []
    for path in paths:
        documents = read_json_rows(path, source.options.encoding).items
        if len(documents) == 1 and isinstance(documents[0], dict):
            documents[0][_FILE_KEY] = path.relative_to(root_directory).with_suffix("").as_posix()
        raw_rows += documents
        row_paths += [path] * len(documents)
    return Rows(raw_rows, lambda index: str(row_paths[index]))


def read_documents(rows: Rows, source: Source) -> ParsedSource:
    """Read the annotations of one span layer from the initial view of each CAS."""
    views = rows.map_rows(lambda _, row: _read_view(row), _SHAPE)
    parsed = ParsedSource([], rows.locate, has_tool_generated_ids=True)
    layer = _select_layer(views, source, parsed.notes)
    annotations = [annotation for view in views for annotation in view.layers.get(layer, ())]
    feature = _select_feature(layer, annotations, source)

    def read_document(index: int, row: Any) -> Entry:
        text, layers, offset_unit = views[index]
        convert = create_offset_converter(text, offset_unit)
        spans = []
        for annotation in layers.get(layer, ()):
            # A feature that has its default value, as `begin` 0 does, may be omitted.
            start = annotation.get("begin", 0)
            end = annotation["end"]
            if source.options.offsets is None:
                start, end = convert(start, end)
            type_name = annotation["%TYPE"].rpartition(".")[2]
            is_label_type = feature is None or annotation["%TYPE"] != layer
            label = annotation.get(feature or "", type_name if is_label_type else None)
            spans.append(make_span_dict(start, end, label))
        token_bounds = sorted(
            convert(token.get("begin", 0), token["end"]) for token in layers.get(_TOKEN, ())
        )
        words = [text[int(start) : int(end)] for start, end in token_bounds]
        tokens = parse_gold_tokens(words, text) if source.gold is None else None
        extra = {"tokens": tokens} if tokens else None
        return Entry(index, row.get(_FILE_KEY), text, spans, extra=extra)

    parsed.entries = rows.map_rows(read_document, _SHAPE)
    return parsed


def _read_view(cas: Any) -> _View:
    structures = cas["%FEATURE_STRUCTURES"]
    if isinstance(structures, dict):
        structures = [{"%ID": int(key), **value} for key, value in structures.items()]
    sofas = [structure for structure in structures if structure["%TYPE"] == "uima.cas.Sofa"]
    initial_sofas = [sofa for sofa in sofas if sofa.get("sofaID") == "_InitialView"] or sofas
    if len(initial_sofas) != 1 or not isinstance(initial_sofas[0].get("sofaString"), str):
        raise InputError("its initial view has no sofaString. Export the CAS with its text.")
    sofa = initial_sofas[0]
    other_sofa_ids = [other["%ID"] for other in sofas if other is not sofa]
    view = (cas.get("%VIEWS") or {}).get(sofa.get("sofaID"), {})
    # An annotation that isn't a member of the view was deleted, and is only still referenced.
    member_ids = set(view["%MEMBERS"]) if "%MEMBERS" in view else None
    layers: dict[str, list[dict[str, Any]]] = {}
    for structure in structures:
        is_member = member_ids is None or structure.get("%ID") in member_ids
        is_in_view = structure.get("@sofa") not in other_sofa_ids
        is_relation = "@Governor" in structure
        if "end" in structure and is_member and is_in_view and not is_relation:
            type_name = structure["%TYPE"]
            layer = _NAMED_ENTITY if type_name.startswith(_NER_PACKAGE) else type_name
            layers.setdefault(layer, []).append(structure)
    offset_encoding = (cas.get("%HEADER") or {}).get("offset-encoding", "UTF-16")
    return _View(sofa["sofaString"], layers, _OFFSET_UNITS[offset_encoding.replace("_", "-")])


def _select_layer(views: list[_View], source: Source, notes: list[str]) -> str:
    """Return the requested layer, or the named-entity layer, or the only custom span layer."""
    layers = sorted({layer for view in views for layer in view.layers})
    if requested_layer := source.options.fields.get("entities"):
        candidates = [layer for layer in layers if f".{layer}".endswith(f".{requested_layer}")]
    else:
        candidates = [layer for layer in layers if not layer.startswith(_BUILT_IN_PACKAGES)]
        if _NAMED_ENTITY in layers and candidates:
            notes.append(
                format_option_names(
                    f"Read the layer NamedEntity, and not {_list_short_names(candidates)} "
                    "(`--fields entities=LAYER` overrides)."
                )
            )
        if _NAMED_ENTITY in layers or not candidates:
            return _NAMED_ENTITY
    if len(candidates) != 1:
        raise InputError(
            f"{source.path}: its span layers are: {_list_short_names(candidates or layers)}. Name "
            "the one to read, as in `--fields entities=LAYER`."
        )
    return candidates[0]


def _select_feature(layer: str, annotations: list[dict[str, Any]], source: Source) -> str | None:
    """Return the feature that holds the label, or None if the layer's name is the label."""
    if "label" in source.options.fields:
        return source.options.fields["label"]
    if layer == _NAMED_ENTITY:
        return "value"
    features = {
        name
        for annotation in annotations
        for name, value in annotation.items()
        if isinstance(value, str) and name[:1] not in "%@#^"
    }
    if len(features) > 1:
        raise InputError(
            f"{source.path}: the layer {quote_value(layer)} has the features "
            f"{format_list(sorted(features))}. Name the one that holds the label, as in `--fields "
            "label=NAME`."
        )
    return next(iter(features), None)


def _list_short_names(type_names: Iterable[str]) -> str:
    return format_list(type_name.rpartition(".")[2] for type_name in type_names)
