# `mkdocs serve` shows the manual. The pages also read on GitHub, so they use no syntax that only MkDocs knows.
site_name: causalgan_jax
site_description: Images under conditions, interventions and counterfactuals
site_dir: build/site
use_directory_urls: false # so that the built site also opens from a disk

# The site loads nothing from other hosts. The theme bundles its fonts, and Pygments replaces its highlight.js.
theme:
  name: readthedocs
  highlightjs: false
extra_css: [site.css]

markdown_extensions:
  - codehilite:
      guess_lang: false
      noclasses: true
  - toc:
      permalink: true

exclude_docs: |
  *.py
  __pycache__/

# Under --strict, each of these warnings fails the build.
validation:
  omitted_files: warn
  absolute_links: warn
  unrecognized_links: warn
  anchors: warn

nav:
  - Start here:
      - 1. Run the demo: index.md
      - 2. Train on your own data: own-data.md
      - 3. Ask causal questions: questions.md
      - 4. Edit photographs: editing.md
      - 5. Audit a classifier: guides/audit.md
  - Guides:
      - guides/effect.md
      - guides/balance.md
      - guides/doubt.md
      - guides/counterfactuals.md
      - guides/figures.md
      - guides/chest.md
      - guides/chexpert.md
      - guides/own-generator.md
      - explorer.md
      - sharing.md
      - clusters.md
  - Reference:
      - data.md
      - image-data.md
      - graphs.md
      - training.md
      - query-rules.md
      - evaluation.md
      - reference.md
  - Method and results:
      - method.md
      - controller.md
      - results.md
      - performance.md
      - architecture.md
