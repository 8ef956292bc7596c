"""MkDocs's hooks. They add the pages that are not in docs/, and point the links at them.

The README is the home page, and the reference comes from the docstrings. A page's link to another
file of the repository, such as an example, leads on the site to a listing of that file.
"""

import functools
import re
from pathlib import Path

import reference
from mkdocs.structure.files import File, InclusionLevel

ROOT = Path(__file__).parents[2]
LINK_OUT_OF_DOCS = re.compile(r"\]\(\.\./([^)#]+)")
reference_pages = functools.cache(reference.pages)


def home_page():
    """The README, as it would read if it lay in docs/."""
    readme = (ROOT / "README.md").read_text(encoding="utf-8")
    pieces = re.split(r"(```.*?```|`.*?`)", readme, flags=re.S)  # A launch looks like a link.
    pieces[::2] = (re.sub(r"\]\((?!\w+:|#)", "](../", text) for text in pieces[::2])
    return "".join(pieces).replace("](../docs/", "](")


def listing(path):
    text = (ROOT / path).read_text(encoding="utf-8")
    return (
        f"---\nsearch:\n  exclude: true\n---\n# {path}\n\n````{Path(path).suffix[1:]}\n{text}````\n"
    )


def page_of(path):
    return "index.md" if path == "README.md" else f"files/{path.lstrip('.')}.md"


def on_config(config):
    (section,) = (item["Reference"] for item in config.nav if "Reference" in item)
    section += [{title: name} for title, name, _ in reference_pages()]


def on_files(files, config):
    files.append(File.generated(config, "index.md", content=home_page()))
    texts = [page.content_string for page in files.documentation_pages()]
    for path in {path for text in texts for path in LINK_OUT_OF_DOCS.findall(text)}:
        if (ROOT / path).is_file() and path != "README.md":  # MkDocs reports one that is missing.
            page = File.generated(config, page_of(path), content=listing(path))
            page.inclusion = InclusionLevel.NOT_IN_NAV
            files.append(page)
    for _, name, text in reference_pages():
        files.append(File.generated(config, name, content=text))


def on_page_markdown(markdown, page, **_):
    if page.file.src_uri.startswith("files/"):
        return markdown
    if page.file.src_uri == "reference.md":
        markdown += "\n## Contents\n\n"
        markdown += "".join(f"- [{title}]({name})\n" for title, name, _ in reference_pages())
    # In a table, GitHub needs a backslash before a `|` in code, and Python-Markdown would show it.
    markdown = re.sub(r"^\|.*", lambda row: row[0].replace(r"\|", "|"), markdown, flags=re.M)
    return LINK_OUT_OF_DOCS.sub(lambda link: f"]({page_of(link[1])}", markdown)
