suites:
  trips: {files: gold.conll, role: general, language: en}
models: [rules]
