site_name: fairdomain-hf
use_directory_urls: false  # so that the site opens from a folder
strict: true
hooks: [docs/hooks.py]

validation:
  omitted_files: warn
  absolute_links: warn
  unrecognized_links: warn
  anchors: warn

theme:
  name: material
  font: false
  features: [navigation.sections, content.code.copy]

markdown_extensions:
  - admonition
  - pymdownx.superfences
  - toc: {permalink: true}

plugins:
  - search
  - mkdocstrings:
      handlers:
        python:
          options:
            extensions: ["docs/hooks.py:ExamplesAsCode"]
            heading_level: 3
            show_root_heading: true
            separate_signature: true
            show_signature_annotations: true
            show_source: false
            show_bases: false
            merge_init_into_class: true
            docstring_options: {warn_unknown_params: false, warn_missing_types: false}

nav:
  - Home: README.md
  - Start here:
      - docs/guides/engineer.md
      - docs/guides/accepting.md
      - docs/glossary.md
      - docs/verdicts.md
  - Other guides:
      - docs/guides/auditor.md
      - docs/guides/builder.md
      - docs/guides/researcher.md
      - docs/guides/adding-a-method.md
  - Commands:
      - docs/reference/predict.md
      - docs/reference/plan.md
      - docs/reference/audit.md
      - docs/reference/adapt.md
      - docs/reference/calibrate.md
      - docs/reference/export.md
      - docs/reference/monitor.md
      - docs/reference/training.md
      - docs/reference/evaluate.md
      - docs/reference/benchmark.md
      - docs/reference/prompts.md
  - Data:
      - docs/reference/data.md
      - docs/reference/images.md
      - docs/reference/dicom.md
      - docs/reference/harvard.md
      - docs/reference/simulated.md
  - Models:
      - docs/models/own-model.md
      - docs/models/volumes.md
      - docs/models/classes.md
      - docs/reference/decisions.md
      - docs/models/fpn.md
      - docs/models/transunet.md
      - docs/models/classifiers.md
      - docs/models/prompted.md
      - docs/models/fia.md
      - docs/models/dafn.md
      - docs/models/processor.md
      - docs/reference/hub.md
  - Methods:
      - docs/methods/README.md
      - docs/methods/erm.md
      - docs/methods/robust.md
      - docs/methods/daformer.md
      - docs/methods/pixmatch.md
      - docs/methods/cbst.md
      - docs/methods/cdtrans.md
      - docs/methods/cgdm.md
      - docs/methods/daformer-dg.md
      - docs/methods/gin-ipa.md
      - docs/methods/aadg.md
      - docs/methods/irm.md
      - docs/methods/group-dro.md
      - docs/methods/g2dm.md
      - docs/methods/fairvlm.md
      - docs/methods/objectives.md
  - Reference:
      - docs/reference/api.md
      - docs/reference/report.md
      - docs/reference/statistics.md
      - docs/reference/results.md
      - docs/reference/performance.md
      - The evaluate modules:
          - docs/reference/metrics.md
          - metrics/equity_scaled/README.md
          - metrics/group_disparity/README.md
      - CHANGELOG.md
