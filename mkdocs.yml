site_name: utilspace
hooks: [tools/site_hooks.py]

nav:
  - Home: index.md
  - Tasks:
      - Metrics and BLEU: metrics.md
      - Trees and checkpoints: checkpoints.md
      - Locks and downloads: locks-and-downloads.md
      - Seeding and devices: seeding-and-devices.md
      - Many ranks: many-ranks.md
      - Gradient checks: gradient-checks.md
      - The command: command.md
  - Installing and depending: installing.md
  - Migrating: migrating.md
  - Reliability: reliability.md
  - Performance: performance.md
  - Architecture: architecture.md
  - Contributing: CONTRIBUTING.md
  - Reference:
      - By purpose: reference.md
      - utilspace.core: api/core.md
      - utilspace.torch: api/torch.md
      - utilspace.jax: api/jax.md
      - utilspace.autograd: api/autograd.md
      - utilspace.core.backend: api/core.backend.md

validation:
  omitted_files: warn
  unrecognized_links: warn
  anchors: warn

theme:
  name: material
  font: false
  features: [content.code.copy, navigation.sections, search.highlight]

markdown_extensions:
  - pymdownx.highlight
  - pymdownx.superfences
  - toc:
      permalink: true
      toc_depth: 3

plugins:
  - search
  - mkdocstrings:
      handlers:
        python:
          paths: ["packages/*/src"]
          options:
            allow_inspection: false
            filters: ["!^_"]
            heading_level: 3
            inherited_members: true
            members_order: source
            merge_init_into_class: true
            separate_signature: true
            show_root_full_path: false
            show_root_heading: true
            show_signature_annotations: true
            show_source: false
            docstring_section_style: list
