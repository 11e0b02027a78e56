"""MkDocs hooks that make the README the home page of the site."""

import re
from pathlib import Path
from typing import Any

from mkdocs.structure.files import File, Files


def on_files(files: Files, config: Any) -> Files:
    """Add the README and CONTRIBUTING.md, with their links made relative to docs/."""
    root = Path(config.config_file_path).parent
    for source, page in {"README.md": "index.md", "CONTRIBUTING.md": "CONTRIBUTING.md"}.items():
        text = re.sub(r"\]\(docs/", "](", (root / source).read_text("utf-8"))
        files.append(File.generated(config, page, content=text))
    return files


def on_page_markdown(markdown: str, **context: Any) -> str:
    """Point links to CONTRIBUTING.md, which is outside docs/, at its page in the site."""
    return markdown.replace("](../CONTRIBUTING.md", "](CONTRIBUTING.md")
