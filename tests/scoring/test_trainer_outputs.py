"""`compute_metrics` with a Trainer whose model returns more than its logits."""

import contextlib
import io
import itertools

import ner_demo as ner
from tests.support import TempDirectoryTestCase, needs_modules

CLASS_NAMES = ["O", "B-PER", "I-PER"]


@needs_modules("torch", "transformers", "accelerate")
class TrainerOutputTests(TempDirectoryTestCase):
    def test_hidden_states_and_unconcatenated_batches_do_not_change_the_metrics(self):
        import torch
        import transformers

        self.enterContext(contextlib.redirect_stdout(io.StringIO()))
        torch.manual_seed(0)
        config = transformers.BertConfig(
            vocab_size=20,
            hidden_size=8,
            num_hidden_layers=1,
            num_attention_heads=1,
            intermediate_size=8,
            num_labels=3,
        )
        model = transformers.BertForTokenClassification(config).eval()
        input_ids = torch.randint(20, (10, 6))
        labels = model(input_ids).logits.argmax(-1)
        labels[::2, 1:3] = 1
        labels[:, 0] = -100
        rows = [
            {"input_ids": ids, "labels": tags} for ids, tags in zip(input_ids, labels, strict=True)
        ]
        f1_values = set()
        # With a batch size of 2, a batch has as many rows as the model has outputs.
        for hidden_states, concatenates, batch_size in itertools.product(
            (False, True), (False, True), (2, 4)
        ):
            model.config.output_hidden_states = hidden_states
            arguments = transformers.TrainingArguments(
                "output",
                per_device_eval_batch_size=batch_size,
                eval_do_concat_batches=concatenates,
                use_cpu=True,
                report_to=[],
            )
            metrics = ner.compute_metrics(CLASS_NAMES)
            trainer = transformers.Trainer(model, arguments, compute_metrics=metrics)
            f1_values.add(trainer.evaluate(rows)["eval_f1"])
        (f1,) = f1_values
        self.assertTrue(0 < f1 < 1, f1)
