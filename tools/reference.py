"""Writes docs/reference.md and docs/api/ from the docstrings, or checks that they are current.

A heading of an export list is a topic, or "topic: section". Each topic gets a page.
"""

import re
import sys
from collections.abc import Iterator
from dataclasses import dataclass, field

from .exports import ROOT, Export, Headings, load_exports

NOTICE = "<!-- Generated from the docstrings by `nox -s api -- --update`. -->\n"
INHERITED = "Inherited names"
FOR_BACKENDS = "For backends"
TOPICS = [
    *("Checkpoints", "Pre-emption and batches", "Trees", "Many ranks", "Metrics", "Text metrics"),
    *("Gradients", "Devices and dtypes", "Seeding", "Files, locks and downloads", "Logging"),
    *("The machine", "Everyday helpers", INHERITED, FOR_BACKENDS),
]
OVERVIEW = f"""{NOTICE}
# Reference

Every public name, by topic. "In" says which modules of `utilspace` offer it. Write new code with
the topics above [Inherited names](#inherited-names).
"""
INTRODUCTIONS = {
    INHERITED: (
        "These are kept so that RETURNN, OLMo-core, nerva-jax and syna can switch by a change of "
        "the import line. They are tested and stable like the rest, but serve those projects' "
        "conventions, or do a job that a name above or the standard library does too."
    ),
    FOR_BACKENDS: "What the backend distributions need from core, and their users do not.",
}


@dataclass
class Entry:
    """One function or class, and the modules that export it."""

    name: str
    export: Export
    modules: list[str] = field(default_factory=list)

    @property
    def path(self) -> str:
        """Its full name in the first module that has it."""
        return f"utilspace.{self.modules[0]}.{self.name}"


Sections = dict[str, list[Entry]]


def by_topic(modules: dict[str, Headings]) -> dict[str, Sections]:
    """Group the exports of all modules. A re-export joins the entry of the original."""
    topics: dict[str, Sections] = {topic: {} for topic in TOPICS}
    entries: dict[str, Entry] = {}
    for module, headings in modules.items():
        for heading, exports in headings.items():
            topic, _, section = heading.partition(": ")
            if module == "core.backend":
                topic, section = FOR_BACKENDS, heading
            if topic not in topics:
                sys.exit(f"expected one of {TOPICS} as a heading in {module}, found {topic!r}")
            for name, export in exports.items():
                key = f"{export.path} as {name}"
                if key not in entries:
                    entries[key] = Entry(name, export)
                    topics[topic].setdefault(section, []).append(entries[key])
                entries[key].modules.append(module)
    return topics


def pages(topics: dict[str, Sections]) -> Iterator[tuple[str, str]]:
    """Yield the name and text of a page of full entries per topic, and of the overview."""
    overview = [OVERVIEW]
    for topic, sections in topics.items():
        page = "api/" + re.sub(r"\W+", "-", topic.lower()) + ".md"
        full = [f"{NOTICE}\n# {topic}\n"]
        overview.append(f"## {topic}\n")
        if topic in INTRODUCTIONS:
            overview.append(INTRODUCTIONS[topic] + "\n")
        for section, entries in sections.items():
            if section:
                overview.append(f"### {section}\n")
                full.append(f"## {section}\n")
            overview.append("| Name | In | Summary |\n|---|---|---|")
            for entry in side_by_side(entries):
                link = f"[`{entry.name}`]({page}#{entry.path})"
                overview.append(f"| {link} | {', '.join(entry.modules)} | {summary(entry)} |")
                full.append(f"::: {entry.path}\n")
            overview.append("")
        yield page, "\n".join(full)
    yield "reference.md", "\n".join(overview)


def side_by_side(entries: list[Entry]) -> list[Entry]:
    """Put each backend's own version of a name right after the first."""
    names = [entry.name for entry in entries]
    return sorted(entries, key=lambda entry: names.index(entry.name))


def summary(entry: Entry) -> str:
    """Return the first line of an export's docstring, fit for a table cell."""
    if not entry.export.docstring:
        sys.exit(f"{entry.export.path} is exported and has no docstring")
    return entry.export.docstring.lines[0].replace("|", r"\|")


if __name__ == "__main__":
    for name, text in pages(by_topic(load_exports())):
        file = ROOT / "docs" / name
        if "--update" in sys.argv:
            file.parent.mkdir(exist_ok=True)
            file.write_text(text, "utf-8")
        elif not file.exists() or file.read_text("utf-8") != text:
            sys.exit(f"docs/{name} is stale; run `nox -s api -- --update`")
