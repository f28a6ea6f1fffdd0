# Built from the repository's root, so that notebooks/ needs no link: see `make book`.
title: minipos
author: the minipos authors
copyright: "2026"
only_build_toc_files: true
exclude_patterns: [".*", build, runs, notebooks/assignments, book/_build, "**.ipynb_checkpoints"]

repository:
  url: ""  # found from the workflow or the git remote; or give one, or none: see book/teaching.md
  branch: main
  path_to_book: ""

launch_buttons:
  colab_url: ""  # book/publishing.py fills it in
  binderhub_url: ""

execute:
  execute_notebooks: "off"  # the stored outputs are shown, and nbval checks them

parse:
  myst_enable_extensions: [colon_fence, dollarmath, html_image]

html:
  home_page_in_navbar: true

sphinx:
  local_extensions: {book.filling: ., book.publishing: .}
  extra_extensions: [sphinx-mathjax-offline]
  config:
    html_static_path: [book/_static]
    html_css_files: [minipos.css]
    html_js_files: [minipos.js]
    myst_heading_anchors: 3
    nb_render_markdown_format: myst
