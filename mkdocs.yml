site_name: gmbtorch
site_dir: build/site
exclude_docs: "*.py"
nav:
  - index.md
  - tables.md
  - pricing.md
  - explaining.md
  - reliability.md
  - distributions.md
  - series.md
  - pretrained.md
  - totals.md
  - demand.md
  - commands.md
  - serving.md
  - options.md
  - learners.md
  - scaling.md
  - method.md
  - format.md
  - benchmarks.md
  - architecture.md
  - glossary.md
  - api.md
theme: readthedocs
validation:
  omitted_files: warn
  anchors: warn
plugins:
  - search
  - mkdocstrings:
      handlers:
        python:
          options:
            extensions: [docs/inherited_options.py]
            # An estimator's docstring also lists the options that its bases declare.
            docstring_options: {warn_missing_types: false}
            heading_level: 3
            inherited_members: true
            filters: ["!^_"]
            members_order: source
            show_root_heading: true
            show_root_full_path: false
            show_source: false
