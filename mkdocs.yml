# `make docs` builds the manual into build/site. The hooks add the README and the reference.
site_name: lanewise
site_dir: build/site
hooks: [tools/manual/hooks.py]
use_directory_urls: false  # So that the site can be opened from the disk, with no server.

strict: true
validation:
  omitted_files: warn
  absolute_links: warn
  unrecognized_links: warn
  anchors: warn

theme:
  name: material
  font: false  # It would fetch fonts from the network.
  features: [content.code.copy, navigation.footer, navigation.sections]
  palette:
    - media: "(prefers-color-scheme: light)"
      scheme: default
    - media: "(prefers-color-scheme: dark)"
      scheme: slate

extra_css: [site.css]

markdown_extensions:
  - def_list
  - pymdownx.highlight
  - pymdownx.superfences
  - toc: {permalink: true}

nav:
  - Home: index.md
  - tutorial.md
  - systems.md
  - Guides:
      - testing-in-ci.md
      - pytorch-operation.md
      - shipping-a-library.md
      - debugging.md
      - tuning.md
  - Writing kernels:
      - language.md
      - library.md
      - vectors.md
      - maths.md
      - collectives.md
      - extending.md
      - cuda-cxx.md
      - tma.md
  - On the host:
      - arrays.md
      - gradients.md
      - frameworks.md
      - algorithms.md
      - memory.md
      - gpus.md
      - export.md
      - settings.md
  - Existing programs:
      - migrating.md
      - without-a-gpu.md
      - cupy.md
  - Tools and speed:
      - sanitizer.md
      - profiler.md
      - performance.md
      - plans.md
  - Reference:
      - Overview: reference.md
  - For contributors:
      - architecture.md
      - testing.md
      - stand-in-driver.md
