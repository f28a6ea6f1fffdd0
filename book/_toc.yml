format: jb-book
root: book/index
parts:
  - caption: I. Position
    chapters:
      - file: notebooks/01-attention
      - file: notebooks/02-rotary
      - file: notebooks/03-cliff
      - file: notebooks/04-stretching
  - caption: II. A real model
    chapters:
      - file: notebooks/05-real-model
      - file: notebooks/05a-reach
      - file: notebooks/05b-lags
  - caption: III. Choosing frequencies
    chapters:
      - file: notebooks/06-distributions
      - file: notebooks/07-searching
  - caption: IV. One space of positions
    chapters:
      - file: notebooks/08-recurrence
      - file: notebooks/09-pj-bias
      - file: notebooks/10-diagnostics
      - file: notebooks/11-language-and-music
      - file: notebooks/12-light-cone
  - caption: V. Fine-tuning and serving
    chapters:
      - file: notebooks/13-phase-shift
      - file: notebooks/14-extending
      - file: notebooks/15-benchmarks
      - file: notebooks/15a-real-models
      - file: notebooks/16-llama
  - caption: Reference
    chapters:
      - file: book/choosing
      - file: book/scoreboard
      - file: book/experimenting
      - file: book/glossary
      - file: book/notation
      - file: book/commands
      - file: book/library
      - file: book/api
      - file: book/checkpoints
      - file: book/finetuning
      - file: book/benchmarks
      - file: data/README
      - file: book/performance
      - file: book/troubleshooting
      - file: book/teaching
