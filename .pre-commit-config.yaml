# The hooks run the tools of the active environment: `pip install -e ".[dev]" && pre-commit install`.
repos:
  - repo: local
    hooks:
      - { id: ruff-check, name: ruff check, entry: ruff check --fix, language: system, types_or: [python, pyi, jupyter] }
      - { id: ruff-format, name: ruff format, entry: ruff format, language: system, types_or: [python, pyi, jupyter] }
      - { id: mypy, name: mypy, entry: mypy, language: system, files: ^softclust/, pass_filenames: false }
      - { id: lint-imports, name: import layers, entry: lint-imports, language: system, files: ^softclust/, pass_filenames: false }
