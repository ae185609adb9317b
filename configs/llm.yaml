# An LLM beside GLiNER. --dry-run estimates the cost, and --max-cost is a hard ceiling:
#   python -m ner_demo.bench configs/llm.yaml --download --allow-paid --max-cost 5
settings:
  sample: 50
  windows: true
  # For all, since results under different protocols are never ranked together.
  invalid-spans: fp

suites:
  english:
    datasets: [wnut17, wikigold, "crossner-*"]
  multilingual:
    datasets: ["uner-*-pud"]
  pii: {role: pii, language: en}
  biomedical:
    datasets: [ncbi-disease, bc5cdr]

models:
  - model: llm
  - model: gliner-multi
  # - model: llm:anthropic/claude-haiku-4-5
  # - {model: llm, name: my server, self-hosted: "http://localhost:8080/v1", concurrency: 4}
