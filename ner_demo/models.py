"""The models that have a short name, each pinned to an exact revision."""

from typing import NamedTuple


class Checkpoint(NamedTuple):
    """The location and the revision of a model's files."""

    #: A Hugging Face repository, or a local directory.
    name: str
    revision: str | None = None


class Pin(NamedTuple):
    """A model's backend, and the target and revisions that the backend loads."""

    backend: str
    target: str = ""
    revision: str | None = None
    #: The source of a GLiNER's tokenizer and config, which its own checkpoint may lack.
    backbone: Checkpoint | None = None
    label_encoder: Checkpoint | None = None
    #: `viterbi` for a token classifier that is meant to be decoded under tag constraints.
    decode: str | None = None
    #: The data type on a CPU, if it isn't FP32. `int8` applies only with AVX-512 VNNI.
    dtype: str | None = None

    @property
    def checkpoint(self) -> Checkpoint:
        """The checkpoint of `target` at `revision`."""
        return Checkpoint(self.target, self.revision)


PINS = {
    "rules": Pin("rules"),
    "patterns": Pin("patterns"),
    "presidio": Pin("presidio", "en_core_web_lg"),
    "encoder": Pin("hf", "dslim/bert-base-NER", "d1a3e8f13f8c3566299d95fcfc9a8d2382a9affc"),
    "privacy-filter": Pin(
        "hf", "openai/privacy-filter", "7ffa9a043d54d1be65afb281eddf0ffbe629385b", dtype="int8"
    ),
    "encoder-uncased": Pin(
        "hf", "dslim/bert-base-NER-uncased", "301540b48433e31000058882c971ddd7bc726547"
    ),
    # A PII detector's target lists the pins that it runs in addition to `patterns`.
    "pii": Pin("pii", "encoder encoder-uncased"),
    "pii-max": Pin("pii", "encoder encoder-uncased privacy-filter"),
    "gliner": Pin(
        "gliner",
        "urchade/gliner_medium-v2.1",
        "40ec419335d09393f298636f471328b722c6da9e",
        Checkpoint("microsoft/deberta-v3-base", "8ccc9b6f36199bec6961081d44eb72fb3f7353f3"),
    ),
    "gliner25": Pin(
        "gliner",
        "gliner-community/gliner_small-v2.5",
        "f227d3cd637bd4e6757ae143935316d062393341",
        Checkpoint("microsoft/deberta-v3-small", "a36c739020e01763fe789b4b85e2df55d6180012"),
    ),
    "gliner-multi": Pin(
        "gliner",
        "urchade/gliner_multi-v2.1",
        "443d26d654e0324125a96bebd8e796c14ff2efe6",
        Checkpoint("microsoft/mdeberta-v3-base", "a0484667b22365f84929a935b5e50a51f71f159d"),
    ),
    "gliner-bi": Pin(
        "gliner",
        "knowledgator/gliner-bi-small-v2.0",
        "3d74c1bf459b8b1c0be1ecbddd679416ce005418",
        label_encoder=Checkpoint(
            "sentence-transformers/all-MiniLM-L12-v2", "a50ef00143b4d5391434df20ae11632588ac25be"
        ),
    ),
    "gliner2": Pin(
        "gliner2", "fastino/gliner2.5-base-v1", "54785d51df8d86a0d8f2eb212fec15871aad2c4d"
    ),
    "streaming": Pin(
        "gliner", "knowledgator/gliner-stream-pii-v1.0", "e871777dc4b3b688747a0433fff8d94a36fcc7b0"
    ),
    "llm": Pin("llm", "gpt-5.4-mini"),
}


class ChatModel(NamedTuple):
    """The prices and the context size of a chat model."""

    #: Prices are in US dollars per million tokens.
    input_price: float
    output_price: float
    #: The size of the context window, in tokens.
    context_size: int


#: Prices as of 2026-09-06. Those of other models come from LiteLLM, which is slow to import.
CHAT_MODELS = {"gpt-5.4-mini": ChatModel(0.75, 4.50, 272_000)}
