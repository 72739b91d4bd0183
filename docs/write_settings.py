"""Rewrite settings.md from the analyses' signatures: `python -m docs.write_settings`."""

import inspect
import json
from pathlib import Path
from typing import Literal, get_args, get_origin

from hpccpm.analyses import ANALYSES
from hpccpm.settings import settings_model

PAGE = Path(__file__).with_name("settings.md")


def choices(annotation):
    if get_origin(annotation) is Literal:
        return list(get_args(annotation))
    return [choice for inner in get_args(annotation) for choice in choices(inner)]


def row(name, field):
    default = "required" if field.is_required() else f"`{json.dumps(field.default)}`"
    allowed = ", ".join(f"`{choice}`" for choice in choices(field.annotation))
    return f"| `{name}` | {default} | {field.description or ''}{f' Choices: {allowed}.' if allowed else ''} |"


def page():
    lines = [
        "# Settings",
        "",
        "Each is a keyword in Python and a key in a [job file](jobs.md). "
        "`python -m docs.write_settings` writes this page.",
    ]
    first_listed = {}
    for analysis in sorted(ANALYSES, key=lambda name: (name != "cpm", name)):
        function = ANALYSES[analysis].function
        rows = {name: row(name, field) for name, field in settings_model(function).model_fields.items()}
        lines += ["", f"## {analysis}", "", inspect.getdoc(function).partition("\n\n")[0], ""]
        lines += ["| Setting | Default | Meaning |", "|---|---|---|"]
        lines += [text for text in rows.values() if text not in first_listed]
        if shared := [f"`{name}`" for name, text in rows.items() if text in first_listed]:
            lines += ["", f"As in [cpm](#cpm): {', '.join(shared)}."]
        first_listed = first_listed or set(rows.values())
    return "\n".join(lines) + "\n"


if __name__ == "__main__":
    PAGE.write_text(page())
