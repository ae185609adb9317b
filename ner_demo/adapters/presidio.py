"""`presidio` and `presidio:SPACY_PIPELINE`: Presidio with its defaults, as a baseline."""

from collections.abc import Sequence

from ..core.prediction import Prediction
from ..extras import import_optional
from ..models import Pin
from ..text.passage import Passage
from ..text.words import remove_invisible_characters, restore_source_span
from . import patches
from .base import Adapter, Backend
from .settings import Settings
from .spacy import Spacy, describe_pipeline


class Presidio(Adapter):
    """Runs Presidio's default English recognizers."""

    backend = Backend("presidio", 1, ("presidio-analyzer", "spacy", "phonenumbers"))
    #: The entity types of those recognizers.
    labels = (
        *("PERSON", "LOCATION", "NRP", "DATE_TIME", "EMAIL_ADDRESS", "URL", "PHONE_NUMBER"),
        *("CREDIT_CARD", "IBAN_CODE", "IP_ADDRESS", "MAC_ADDRESS", "CRYPTO", "MEDICAL_LICENSE"),
        *("US_BANK_NUMBER", "US_DRIVER_LICENSE", "US_ITIN", "US_PASSPORT", "US_SSN", "UK_NHS"),
    )
    max_input_length = Spacy.max_input_length

    def __init__(self, pin: Pin, settings: Settings) -> None:
        self._pipeline_name = pin.target
        # This raises if the pipeline isn't installed. Presidio would download it without asking.
        _, self.identity = describe_pipeline(pin.target)

    def load(self) -> None:
        presidio = import_optional("presidio_analyzer", "presidio")
        provider = presidio.nlp_engine.NlpEngineProvider()
        provider.nlp_configuration["models"] = [
            {"lang_code": "en", "model_name": self._pipeline_name}
        ]
        self._engine = presidio.AnalyzerEngine(nlp_engine=provider.create_engine())
        patches.keep_presidio_offline(self._engine)

    def predict(self, passages: Sequence[Passage], labels: Sequence[str]) -> list[Prediction]:
        predictions = []
        for text, _ in passages:
            visible_text, source_offsets = remove_invisible_characters(text)
            results = self._engine.analyze(visible_text, "en", entities=list(labels))
            # Presidio keeps every result by default. The scores are dropped so that no threshold
            # removes one here either.
            spans = [
                restore_source_span(
                    text, source_offsets, (result.start, result.end), result.entity_type
                )
                for result in results
            ]
            predictions.append(Prediction(spans))
        return predictions


create = Presidio
