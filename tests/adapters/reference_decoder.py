"""The reference implementation of the vectorized decoder. It processes one subword at a time."""

from statistics import fmean

from ner_demo.text.words import (
    Word,
    build_span_from_words,
    classify_characters,
    remove_invisible_characters,
)

WORD_START_MARKERS = ("▁", "Ġ")


def decode_spans(passage, encoding, tagset, tags, scores):
    """Return the spans of `passage`, given the tag and the score of each subword."""
    text, tokens = passage
    if tokens:
        tagged_words = find_pretokenized_words(encoding, tokens)
    else:
        tagged_words = find_raw_text_words(encoding, text)
    words = [word for _, word in tagged_words]
    word_tags = [tags[index] for index, _ in tagged_words]
    word_scores = [scores[index] for index, _ in tagged_words]
    return [
        build_span_from_words(
            text, words[first], words[stop - 1], label, fmean(word_scores[first:stop])
        )
        for first, stop, label in tagset.decode_sentence(word_tags)
    ]


def find_pretokenized_words(encoding, tokens):
    """Return (first subword index, token) pairs. A token without subwords, like a BOM, has none."""
    first_subword_indices = {}
    for index, word_id in enumerate(encoding.word_ids):
        if word_id is not None:
            first_subword_indices.setdefault(word_id, index)
    return [(index, tokens[word_id]) for word_id, index in first_subword_indices.items()]


def find_raw_text_words(encoding, source_text):
    """Return (index of the tagged subword, word) pairs, from subwords and character classes."""
    text, source_offsets = remove_invisible_characters(source_text)
    character_classes = classify_characters(text)
    subwords = encoding.tokens
    words = []  # Each is [index of the tagged subword, start, end].
    for index, (start, end) in enumerate(encoding.offsets):
        # Some tokenizers include the space before a word in its first subword's offsets.
        while start < end and character_classes[start] == " ":
            start += 1
        while start < end and character_classes[end - 1] == " ":
            end -= 1
        if start == end:
            continue
        previous_end = words[-1][2] if words else -1
        boundary_classes = character_classes[start - 1 : start + 1]
        # SentencePiece treats "Lima," and a whole Chinese clause as one word, so the character
        # classes determine the boundaries. But WordPiece's "##5" in "£5" can never start a word,
        # so its tag was never trained.
        is_continuation = subwords[index].startswith("##") and len(subwords[index]) > end - start
        continues_word = (
            boundary_classes in ("ww", "mw")
            or boundary_classes[1:] == "m"
            or (is_continuation and "u" not in boundary_classes)
        )
        if start < previous_end or (start == previous_end and continues_word):
            words[-1][2] = max(previous_end, end)
        else:
            # If the word-start marker is a separate subword, it carries the tag.
            follows_marker = (
                index > 0 and subwords[index - 1] in WORD_START_MARKERS and start > previous_end
            )
            has_marker = subwords[index].startswith(WORD_START_MARKERS)
            tag_index = index - 1 if follows_marker and not has_marker else index
            words.append([tag_index, start, end])
        while words[-1][2] < len(text) and character_classes[words[-1][2]] == "m":
            words[-1][2] += 1  # An uncased tokenizer drops accents.
    return [
        (index, Word(text[start:end], source_offsets[start], source_offsets[end - 1] + 1))
        for index, start, end in words
    ]
