import ner_demo as ner

from ..files import CONTENT, FileTestCase, format_conll_columns, list_mentions, list_texts_and_spans

TAB_SEPARATED = format_conll_columns("{token}\t{tag}")


class TokensAndLabels(FileTestCase):
    def test_labels_keep_their_hyphens(self):
        dataset = self.load_from_content("a\tB-art-other\nb\tB-event-other\n")
        self.assertEqual(list_mentions(dataset), [("a", "art-other"), ("b", "event-other")])

    def test_labels_without_prefixes_form_one_span(self):
        dataset = self.load_from_content("The\tbuilding-hotel\nRitz\tbuilding-hotel\n.\tO\n")
        self.assertEqual(list_mentions(dataset), [("The Ritz", "building-hotel")])

    def test_a_hashtag_is_a_token(self):
        for separator in "\t ":
            dataset = self.load_from_content(f"#expo{separator}B-EVENT\nopens{separator}O\n")
            self.assertEqual(list_texts_and_spans(dataset), [("#expo opens", [(0, 5, "EVENT")])])
        self.assertEqual(
            self.load_from_content("# sent_id = 1\n# newdoc id = a\n#\tO\n")[0].text, "#"
        )

    def test_the_last_sentence_needs_no_newline(self):
        for newline_count in (0, 1, 3):
            dataset = self.load_from_content(TAB_SEPARATED.rstrip() + "\n" * newline_count)
            self.assertEqual((list_texts_and_spans(dataset), dataset.notes), (CONTENT, ()))

    def test_token_may_contain_a_space(self):
        for separator in "\t ":
            (document,) = self.load_from_content(
                f"12 000{separator}B-NUM\nmen{separator}O\nleft{separator}O\n"
            )
            self.assertEqual(document.tokens, ("12 000", "men", "left"))
            self.assertEqual(list_mentions([document]), [("12 000", "NUM")])


class Layouts(FileTestCase):
    def test_separator_heading_and_quoting_variants_give_the_same_content(self):
        def quote_cells(text):
            return text.replace("1,200", '"1,200"').replace('\n"\t', '\n""""\t')

        spreadsheet = quote_cells(TAB_SEPARATED).replace("\n,\t", '\n","\t')
        for name, text in {
            "blank lines with spaces": TAB_SEPARATED.replace("\n\n", "\n \t\n"),
            "trailing tabs": format_conll_columns("{token}\t{tag}\t"),
            "aligned": format_conll_columns("{token:10} {tag}"),
            "title and heading": "My corpus\n\nWord\tTag\n" + TAB_SEPARATED,
            "tag first": format_conll_columns("{tag}\t{token}"),
            "tag first, under a heading": "tag\tid\tword\n"
            + format_conll_columns("{tag}\t{n}\t{token}"),
            "IDs under a heading": "id token tag\n" + format_conll_columns("doc1 {token} {tag}"),
            "spreadsheet with tabs": spreadsheet,
            "spreadsheet with commas": spreadsheet.replace("\t", ",").replace("\n\n", "\n,\n"),
            "spaces after commas": "token, tag\n" + spreadsheet.replace("\t", ", "),
            "padded cells": format_conll_columns(" {token} ;{tag}"),
            "quoted tags": format_conll_columns('{token}\t"{tag}"').replace('\n"\t', '\n""""\t'),
        }.items():
            with self.subTest(name):
                self.assertEqual(list_texts_and_spans(self.load_from_content(text)), CONTENT)

    def test_quotation_marks_between_tabs_are_literal(self):
        self.assertEqual(self.load_from_content('"\tO\n""""\tO\n"a"\tO\n')[0].text, '" """" "a"')

    def test_first_token_that_looks_like_json_is_a_token(self):
        for text in ("[ O\n", "{\tO\t-\n", "[,O\n", "[\tart\n]\tO\n"):
            self.assertEqual(self.load_from_content(text)[0].text[0], text[0])

    def test_token_that_looks_like_a_heading_is_a_token(self):
        dataset = self.load_from_content("The\tO\ntext\tENTITY\nis\tO\n")
        self.assertEqual(list_texts_and_spans(dataset), [("The text is", [(4, 8, "ENTITY")])])

    def test_comment_that_looks_like_a_heading_is_a_comment(self):
        (document,) = self.load_from_content(
            "# sent_id = s1\n# text = A label!\n# a word tag\nA O\nlabel O\n! O\n"
        )
        self.assertEqual((document.document_id, document.text), ("s1", "A label!"))

    def test_comments_give_ids_groups_and_the_original_text(self):
        dataset = self.load_from_content(
            "# newdoc id = news\n# sent_id = s1\n# text = To Lima.\n"
            "1\tTo\tO\tB-OLD\t-\n2\tLima\tB-LOC\tO\tann\n3\t.\tO\tO\t-\n"
        )
        self.assertEqual(list_texts_and_spans(dataset), [("To Lima.", [(3, 7, "LOC")])])
        self.assertEqual((dataset[0].document_id, dataset[0].group), ("s1", "news"))
        self.assertEqual(dataset.tagging.text, "original")

    def test_docstart_separates_articles(self):
        dataset = self.load_from_content("a O\n\n-DOCSTART- O\n\nb O\n\nc O\n-DOCSTART- O\nd O\n")
        self.assertEqual([document.group[-1] for document in dataset], list("0112"))

    def test_tokens_of_an_unspaced_script_are_joined_without_spaces(self):
        dataset = self.load_from_content("住 O\n在 O\n成 B-LOC\n都 I-LOC\n")
        self.assertEqual(list_texts_and_spans(dataset), [("住在成都", [(2, 4, "LOC")])])
        self.assertEqual(dataset.tagging.text, "unspaced")

    def test_second_tag_column_is_read_as_nested_entities(self):
        dataset = self.load_from_content("FC B-ORG O\nKöln I-ORG B-LOC\nin O O\nBonn B-LOC B-LOC\n")
        self.assertEqual(
            list_mentions(dataset), [("FC Köln", "ORG"), ("Köln", "LOC"), ("Bonn", "LOC")]
        )

    def test_conlleval_file_provides_gold_and_predictions(self):
        text = "Ana B-PER B-PER\nin O B-LOC\nLima B-LOC O\n"
        for options in ({}, {"format": "conlleval"}):
            gold = self.load_from_content(text, **options)
            self.assertEqual(list_mentions(gold), [("Ana", "PER"), ("Lima", "LOC")])
            predictions = self.load_predictions_from_content(text, gold, **options)
            self.assertEqual(list_mentions(predictions), [("Ana", "PER"), ("in", "LOC")])

    def test_ambiguous_tag_columns_require_tag_column(self):
        text = "Ana B-PER B-actor\nsings O O\n"
        with self.assert_input_error("columns 2 and 3", "--tag-column"):
            self.load_from_content(text)
        self.assertEqual(
            list_mentions(self.load_from_content(text, tag_column=3)), [("Ana", "actor")]
        )
        for column in (0, 1, 4, "2"):
            with self.assert_input_error("column"):
                self.load_from_content(text, tag_column=column)


class MalformedFiles(FileTestCase):
    def test_error_reports_the_line_and_the_cause(self):
        for text, *phrases in (
            ("a\tO\nb\tO\nc", "file:3:", "truncated"),
            ("a\tB-PER\nb\tO\nc\tB", "file:3:", '"B" is not a tag'),
            ("a\tB-PER\nb\t0\nc\t0\n", "file:2:", "letter O"),
            ("a\tO\n# note\nb\tO\n", "file:2:", "middle of a sentence"),
            ("a\t1\nb\t0\n", "file:1:", "no column holds tags"),
            ("Hello world\n", "file:1:", "no column holds tags"),
            ("version https://example.org/v1\noid sha256:ab\nsize 12\n", "no column holds tags"),
            ("-DOCSTART- O\n\n", "file:1:", "no documents"),
            ("token,tag\n", "file:1:", "no documents"),
            (format_conll_columns("doc1\t{token}\t{tag}"), "first column seems to hold IDs"),
        ):
            with self.subTest(text), self.assert_input_error(*phrases):
                self.load_from_content(text)

    def test_empty_file_with_an_explicit_format_is_rejected(self):
        with self.assert_input_error("file:1:", "no documents"):
            self.load_from_content("", format="conll")

    def test_repair_policy_decides_how_invalid_transitions_are_read(self):
        text = "a\tB-X\n\nb\tO\nc\tI-X\n"
        for repair, mention_count in (("conlleval", 2), ("discard", 1)):
            dataset = self.load_from_content(text, repair=repair)
            self.assertEqual(
                (len(list_mentions(dataset)), dataset.tagging.repairs), (mention_count, 1)
            )
        with self.assert_input_error("file:4:", "I-X"):
            self.load_from_content(text, repair="error")

    def test_file_truncated_inside_a_label_is_rejected(self):
        with self.assert_input_error('"B-LO", which looks like a truncated', "add a line break"):
            self.load_from_content(TAB_SEPARATED[:-3])
        self.assertIn("LO", self.load_from_content(TAB_SEPARATED[:-3] + "\n").labels)

    def test_a_long_file_without_sentence_breaks_is_noted(self):
        self.assertIn("one document", self.load_from_content("1\ta\tO\n2\tb\tO\n" * 150).notes[0])


class TaggedPredictions(FileTestCase):
    def setUp(self):
        super().setUp()
        self.gold = self.load_from_content(TAB_SEPARATED)

    def test_changed_tokens_are_aligned_by_position_and_reported(self):
        predictions = self.load_predictions_from_content(
            TAB_SEPARATED.replace("Núñez", "[UNK]x1"), self.gold
        )
        self.assertEqual(ner.score(self.gold, predictions).headline.f1, 1)
        self.assertIn("1 of its 17 tokens differ", str(predictions))

    def test_token_or_sentence_count_mismatch_reports_the_line(self):
        with self.assert_input_error("system:8:", "has 6 tokens", '"cost" there'):
            self.load_predictions_from_content(TAB_SEPARATED.replace("cost\tO\n", ""), self.gold)
        with self.assert_input_error("system:21:", "has 4 sentences"):
            self.load_predictions_from_content(TAB_SEPARATED + "more\tO\n", self.gold)

    def test_repair_count_is_reported_in_the_score(self):
        predictions = self.load_predictions_from_content(
            TAB_SEPARATED.replace("B-PER", "I-PER"), self.gold
        )
        self.assertEqual(ner.score(self.gold, predictions).to_dict()["repairs"]["predicted"], 1)

    def test_messages_name_the_flag_for_predictions(self):
        with self.assert_input_error("--prediction-column"):
            self.load_predictions_from_content("a b c\n", self.gold)
