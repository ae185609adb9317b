# Small models that run on a laptop's CPU, over all four tracks. It takes a few minutes.
# It needs the extras encoder, spacy, pii, presidio and bench, and spaCy's en_core_web_sm,
# en_core_web_lg, es_core_news_md and xx_ent_wiki_sm.
#   python -m ner_demo.bench configs/local.yaml --download
settings:
  sample: 200
  windows: true

suites:
  english:
    datasets: [wnut17, wikigold, crossner-ai, crossner-literature, crossner-politics, crossner-science]
  multilingual:
    datasets: [uner-en-ewt, uner-de-pud, uner-da-ddt, uner-pt-pud, uner-ru-pud, uner-sk-snk, uner-zh-pud]
  pii-english:
    datasets: [presidio-synth]
  pii-spanish:
    datasets: ["meddocan:test25"]
  biomedical:
    datasets: [ncbi-disease, bc5cdr]

models:
  - model: encoder
    suites: [english, pii-english]
  - model: hf:dslim/distilbert-NER
    suites: [english]
  - model: [spacy:en_core_web_sm, spacy:en_core_web_lg]
    suites: [english, pii-english]
    label-map: {GPE: location, FAC: location, NORP: miscellaneous}
  - model: spacy:xx_ent_wiki_sm
    suites: [english, multilingual]
  - model: rules
    suites: [english, multilingual]
  - model: [encoder+patterns, presidio]
    suites: [pii-english]
  - model: pii
    suites: [pii-english, pii-spanish]
  - model: patterns
    suites: [pii-spanish]
  - model: spacy:es_core_news_md+patterns
    suites: [pii-spanish]
    label-map: {PER: patient name, LOC: "city, region or postal code"}
  # A dictionary of the mentions in a training split is a fair floor for a specialist domain.
  - model: rules
    name: dictionary (NCBI)
    dictionary: ["ncbi-disease:train"]
    suites: [biomedical]
  - model: rules
    name: dictionary (NCBI, BC5CDR)
    dictionary: ["ncbi-disease:train", "bc5cdr:dev"]
    suites: [biomedical]
