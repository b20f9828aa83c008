# `mkdocs serve` shows the manual, and `mkdocs build` writes it. Both need the extra `docs`.
site_name: autoformer_jax
site_dir: build/site

# A broken link, a broken anchor or a page that is missing from `nav` fails the build.
strict: true
validation:
  omitted_files: warn
  absolute_links: warn
  unrecognized_links: warn
  anchors: warn

exclude_docs: "*.py"

nav:
  - Home: index.md
  - Forecasting a table:
      - pretrained.md
      - tables.md
      - decisions.md
      - daily.md
      - reading.md
      - analysis.md
  - Research:
      - model.md
      - recipe.md
      - benchmarks.md
      - training.md
      - sweeps.md
      - papers.md
      - leaderboards.md
      - extending.md
      - library.md
  - Scale:
      - corpus.md
      - scale.md
      - speed.md
  - API reference:
      - Overview: api.md
      - af.Forecaster: api/forecaster.md
      - af: api/af.md
      - af.data: api/data.md
      - af.interop: api/interop.md
      - af.layers: api/layers.md
      - af.leaderboards: api/leaderboards.md
      - af.models: api/models.md
      - af.ops: api/ops.md
      - af.runs: api/runs.md
      - af.sweeps: api/sweeps.md
      - af.training: api/training.md
  - Project:
      - formats.md
      - architecture.md
      - Changelog: changelog.md

theme:
  name: material
  font: false # The site loads nothing from other hosts.
  features: [content.code.copy]

markdown_extensions:
  - pymdownx.superfences
  - pymdownx.snippets:
      check_paths: true
  - toc:
      permalink: true
      slugify: !!python/object/apply:pymdownx.slugs.slugify {kwds: {case: lower}} # As on GitHub.

plugins:
  - search:
      separator: '[\s\-.,:()\[\]]+' # A search for af.ops.decompose finds decompose.
  - mkdocstrings:
      handlers:
        python:
          options:
            extensions: [docs/api/docstrings.py]
            docstring_options: {returns_multiple_items: false, returns_named_value: false}
            docstring_section_style: list
            filters: ["!^_", "^__call__$"]
            members_order: source
            merge_init_into_class: true
            separate_signature: true
            show_bases: false
            show_root_toc_entry: false
            show_signature_annotations: true
            show_source: false
            show_symbol_type_heading: true
            signature_crossrefs: true
