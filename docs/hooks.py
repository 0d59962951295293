"""MkDocs hooks that bring into the site whatever the manual links to outside `docs/`.

Links are written for the repository, as in `../examples/custom/model.py`. Each such target is published under
`repository/`: Markdown and images as they are, a folder as a list, and any other file as a listing. A link to nothing
is left alone, so that `mkdocs build --strict` fails on it.
"""

import posixpath
import re
from pathlib import Path

from mkdocs.structure.files import File

ROOT = Path(__file__).resolve().parent.parent
DOCS = ROOT / "docs"
PREFIX = "repository/"
IMAGES = {".gif", ".png"}
LINK = re.compile(r"(?<=\]\()(?!\w+:)[^)#\s]+")  # a relative link's path, without its anchor


def on_files(files, config):
    pending = [target for page in files.documentation_pages() for target in _targets(page.src_uri, page.content_string)]
    while pending:
        path = pending.pop()
        uri = _uri(path)
        if path.is_relative_to(DOCS) or uri in files.src_uris:
            continue
        if path.suffix in IMAGES:
            files.append(File.generated(config, uri, abs_src_path=str(path)))
        else:
            text = _markdown(path)
            files.append(File.generated(config, uri, content=text))
            pending += _targets(uri, text)
    return files


def on_page_markdown(markdown, page, config, files):
    here = page.file.src_uri

    def relink(match):
        target = _resolve(here, match[0])
        return posixpath.relpath(_uri(target), posixpath.dirname(here) or ".") if target else match[0]

    return LINK.sub(relink, markdown)


def _resolve(uri, link):
    """The file or folder of the repository that a link on the page `uri` names, or None."""
    page = ROOT / uri.removeprefix(PREFIX) if uri.startswith(PREFIX) else DOCS / uri
    target = (page.parent / link).resolve()
    return target if target.is_relative_to(ROOT) and target.exists() else None


def _targets(uri, text):
    return [target for link in LINK.findall(text) if (target := _resolve(uri, link))]


def _uri(path):
    if path.is_relative_to(DOCS):
        return path.relative_to(DOCS).as_posix()
    ending = "/index.md" if path.is_dir() else "" if path.suffix in {".md", *IMAGES} else ".md"
    return f"{PREFIX}{path.relative_to(ROOT).as_posix()}{ending}"


def _markdown(path):
    title = f"# `{path.relative_to(ROOT).as_posix()}`\n\n"
    if path.is_dir():
        names = sorted(entry.name for entry in path.iterdir() if not entry.name.startswith((".", "__")))
        return title + "".join(f"- [`{name}`]({name})\n" for name in names)
    text = path.read_text(encoding="utf-8")
    return text if path.suffix == ".md" else f"{title}````\n{text.rstrip()}\n````\n"
