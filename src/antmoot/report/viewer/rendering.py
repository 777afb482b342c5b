"""Renders templates into self-contained pages. Every page uses the Jinja environment that is defined here."""

import base64
import hashlib
from collections.abc import Iterator
from importlib.resources import files

from jinja2 import ChoiceLoader, Environment, PackageLoader, StrictUndefined

from antmoot.core.result import STOP_DESCRIPTIONS

VIEWER_SCRIPTS = (
    *("dom", "text", "packing", "trace", "canvas", "inspector", "records", "votes", "summary"),
    *("tree", "flow", "debate", "mot", "aco", "auto", "timeline", "viewer"),
)
VIEWER_STYLES = ("theme", "viewer", "drawings")


def render_static_page(package: str, template_name: str, /, **values: object) -> str:
    """Render a page without scripts from `templates/<template_name>.html` in `package`.

    The template can import the macros of `chart.html`, and receives the report's CSS as `style`.
    """
    style = "\n".join(map(_read_asset, ("viewer/styles/theme.css", "templates/report.css")))
    return _create_environment(package).get_template(f"{template_name}.html").render(style=style, **values)


def render_viewer_page(
    template_name: str, /, *, asset_name: str | None = None, allow_requests: bool = False, **values: object
) -> Iterator[str]:
    """Render a page that embeds the viewer, in chunks. Its content security policy blocks all other code.

    Args:
        template_name: The template's file name, without `.html`.
        asset_name: The stem of the page's script and style sheet. It defaults to `template_name`.
        allow_requests: Whether the page may send requests to its origin.
        **values: The template's variables.
    """
    style, script = _bundle_styles(asset_name or template_name), _bundle_scripts(asset_name or template_name)
    directives = [
        "default-src 'none'",
        f"style-src {_format_hash_source(style)}",
        f"script-src {_format_hash_source(script)}",
        *(["connect-src 'self'"] if allow_requests else []),
        "font-src data:; img-src data:",
        "base-uri 'none'; form-action 'none'; require-trusted-types-for 'script'",
    ]
    template = _create_environment().get_template(f"{template_name}.html")
    return template.generate(
        style=style, script=script, policy="; ".join(directives), stops=STOP_DESCRIPTIONS, **values
    )


def _create_environment(*extra_packages: str) -> Environment:
    environment = Environment(
        loader=ChoiceLoader([PackageLoader(package) for package in (*extra_packages, "antmoot.report")]),
        autoescape=True,
        undefined=StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    environment.policies["json.dumps_kwargs"] = {"separators": (",", ":")}
    return environment


def _bundle_styles(asset_name: str) -> str:
    font = base64.b64encode((files(__package__) / "temml/Temml.woff2").read_bytes()).decode()
    temml_style = _read_asset("viewer/temml/Temml-Local.css")
    temml_style = temml_style.replace("'Temml.woff2'", f"data:font/woff2;base64,{font}")
    viewer_styles = [_read_asset(f"viewer/styles/{name}.css") for name in VIEWER_STYLES]
    return "\n".join([temml_style, *viewer_styles, _read_asset(f"templates/{asset_name}.css")])


def _bundle_scripts(asset_name: str) -> str:
    temml_script = (
        f"/* Temml\n{_read_asset('viewer/temml/LICENSE')}*/\n{_read_asset('viewer/temml/temml.min.js')}"
    )
    viewer_scripts = [_read_asset(f"viewer/scripts/{name}.js") for name in VIEWER_SCRIPTS]
    page_script = _read_asset(f"templates/{asset_name}.js")
    return "\n".join([temml_script, ';(() => {\n"use strict";', *viewer_scripts, page_script, "})();"])


def _read_asset(path: str) -> str:
    return (files("antmoot.report") / path).read_text(encoding="utf-8")


def _format_hash_source(source: str) -> str:
    return f"'sha256-{base64.b64encode(hashlib.sha256(source.encode()).digest()).decode()}'"
