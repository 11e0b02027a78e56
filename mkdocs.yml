site_name: utilspace
hooks: [tools/site_hooks.py]

nav:
  - Home: index.md
  - Installing and depending: installing.md
  - Training:
      - Checkpoints of a run: runs.md
      - Pre-emption and Slurm: preemption.md
      - Fine-tuning with Hugging Face: hugging-face.md
      - A run in JAX: jax.md
      - Starting from a checkpoint: starting.md
      - Recipes for other trainers: recipes.md
      - GPUs and TPUs: accelerators.md
      - Buckets: buckets.md
      - Trees and single files: trees.md
      - Many ranks: many-ranks.md
      - Seeding and devices: seeding-and-devices.md
  - Measuring:
      - Metrics: metrics.md
      - Evaluating on many ranks: evaluation.md
      - BLEU, chrF and WER: text-metrics.md
      - Gradient checks: gradient-checks.md
  - Around a job:
      - The command: command.md
      - Files, locks and downloads: locks-and-downloads.md
      - The machine and the scheduler: machine.md
  - About:
      - Migrating: migrating.md
      - Reliability: reliability.md
      - Performance: performance.md
      - Architecture: architecture.md
      - Contributing: CONTRIBUTING.md
  - Reference:
      - All names: reference.md
      - Checkpoints: api/checkpoints.md
      - Pre-emption and batches: api/pre-emption-and-batches.md
      - Trees: api/trees.md
      - Many ranks: api/many-ranks.md
      - Metrics: api/metrics.md
      - Text metrics: api/text-metrics.md
      - Gradients: api/gradients.md
      - Devices and dtypes: api/devices-and-dtypes.md
      - Seeding: api/seeding.md
      - Files, locks and downloads: api/files-locks-and-downloads.md
      - Logging: api/logging.md
      - The machine: api/the-machine.md
      - Everyday helpers: api/everyday-helpers.md
      - Inherited names: api/inherited-names.md
      - For backends: api/for-backends.md
      - File formats: file-formats.md
      - Other programs' files: foreign-formats.md
      - Metrics, locks and caches on disk: other-formats.md

validation:
  omitted_files: warn
  unrecognized_links: warn
  anchors: warn

theme:
  name: material
  font: false
  features: [content.code.copy, navigation.sections, search.highlight]

extra_css: [style.css]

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
            show_root_full_path: true
            show_root_heading: true
            show_signature_annotations: true
            show_source: false
            docstring_section_style: list
