# `make docs` builds this, from the pages that docs/build.py gathers.
site_name: LIMEN
site_description: Does a signal inside a language model predict anything that its confidence does not?
strict: true
use_directory_urls: false
validation: {anchors: warn, unrecognized_links: warn}
not_in_nav: |
  /reports/*/README.md
  /studies/
theme:
  name: material
  font: false
  features: [navigation.sections, navigation.footer, content.code.copy, search.highlight]
  palette:
    - {media: "(prefers-color-scheme: light)", scheme: default, primary: blue grey}
    - {media: "(prefers-color-scheme: dark)", scheme: slate, primary: blue grey}
markdown_extensions:
  - tables
  - md_in_html
  - pymdownx.superfences
  - toc: {permalink: true}
nav:
  - Home: README.md
  - Tutorial: docs/tutorial.md
  - Reading a result: docs/reading-a-result.md
  - Glossary: docs/glossary.md
  - Guides:
      - A table: docs/guides/table.md
      - A log: docs/guides/log.md
      - Saved states: docs/guides/saved-states.md
      - Probes: docs/guides/probes.md
      - Several samples: docs/guides/several-samples.md
      - Early prediction: docs/guides/early-prediction.md
      - Large models: docs/guides/large-models.md
      - Preregistration: docs/guides/preregistration.md
  - Method:
      - The test: docs/method.md
      - Error rates: docs/error-rates.md
      - Claims: docs/claims.md
  - Findings: reports/README.md
  - Reference:
      - Commands: docs/reference/commands.md
      - Studies: docs/reference/studies.md
      - Families and data files: docs/reference/data.md
      - Metrics and baselines: docs/reference/metrics.md
      - Built-in signals: docs/reference/signals.md
      - Extraction: docs/reference/extraction.md
      - Stored formats: docs/reference/formats.md
      - Performance: docs/reference/performance.md
  - Python:
      - Tables: docs/reference/api/evaluation.md
      - Runs: docs/reference/api/studies.md
      - Families and logs: docs/reference/api/data.md
      - Extraction: docs/reference/api/extraction.md
      - Signals: docs/reference/api/signals.md
  - Project:
      - Architecture: docs/architecture.md
      - Contributing: CONTRIBUTING.md
      - Simulated worlds: benchmarks/README.md
      - Changelog: CHANGELOG.md
