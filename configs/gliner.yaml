# The pinned GLiNER models, each only where it is fair. See what it would do first:
#   python -m ner_demo.bench configs/gliner.yaml --dry-run
settings:
  sample: 300
  windows: true
  threshold: 0.5

suites:
  english: {role: general}
  multilingual: {role: multilingual}
  pii-english: {role: pii, language: en}
  pii-other: {role: pii, language: [es, fr]}
  biomedical: {role: biomedical}

models:
  - model: gliner-multi
  - model: [gliner, gliner-bi, "gliner2*"]
    suites: [english, pii-english, biomedical]
  - model: streaming
    suites: [pii-english]
