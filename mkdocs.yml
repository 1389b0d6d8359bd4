site_name: sceneops
site_description: Fast, exact C++/CUDA operators for LibTorch that can be saved in a model
site_dir: build/site
use_directory_urls: false # So that the site also opens from a folder.
hooks: [scripts/site_pages.py]

theme:
  name: material
  font: false
  features: [content.code.copy, navigation.sections, navigation.footer]

validation:
  anchors: warn

markdown_extensions:
  - tables
  - pymdownx.highlight
  - pymdownx.superfences
  - toc:
      permalink: true
      # GitHub's anchors, which the pages link to.
      slugify: !!python/object/apply:pymdownx.slugs.slugify { kwds: { case: lower } }

plugins:
  - search
  - mkdocstrings:
      handlers:
        python:
          paths: [build/stage]
          options:
            docstring_style: google
            docstring_options:
              returns_multiple_items: false
              returns_named_value: false
              warn_missing_types: false # TorchScript infers a few results' types.
            filters: public
            members_order: __all__
            separate_signature: true
            show_bases: false
            show_signature_annotations: true
            show_source: false
            merge_init_into_class: true
