"""The "Has colour" form on an indexed table's page.

Datasette 1.0 shows it through `top_table`. Datasette 0.65 has no such hook, so a script inserts it.
"""

from functools import cache
from typing import Any

from jinja2 import Environment, PackageLoader, Template
from jinja2.utils import htmlsafe_json_dumps

from ..concurrency import read_record
from ..settings import PLUGIN
from ..urls import with_query
from .filter_sql import NEGATION_SUFFIX
from .galleries import load_page_galleries
from .image_sources import get_image_sources, get_query_pairs
from .table_filter import describe_filter, get_color_filters
lazy from ...compat import has_custom_rows_template, is_version_1


@cache
def _load_template() -> Template:
    # `datasette.render_template` would call every plugin's page hooks a second time.
    environment = Environment(loader=PackageLoader("datasette_colorhist"), autoescape=True)
    return environment.get_template("colorhist_table_toolbar.html")


async def render_toolbar(datasette: Any, request: Any, database: str, table: str) -> str | None:
    """Return the form if `table` is indexed, and the galleries that fit in none of its cells."""
    sources = await get_image_sources(datasette, request, database, table)
    if not sources or has_custom_rows_template(datasette, request, database, table, "table"):
        return None
    table_url = datasette.urls.table(database, table)
    pairs = [pair for pair in get_query_pairs(request) if pair[0] != "_next"]
    is_indexed = sources[0].parent is None
    # The search page would otherwise show one image for each parent row.
    is_grouped = is_indexed and await _has_parent(datasette.get_database(database), table)
    return _load_template().render(
        is_indexed=is_indexed,
        table_url=table_url,
        search_url=sources[0].build_url(*[("_all", 1)] * is_grouped),
        hidden_fields=pairs,
        applied_filters=[
            (describe_filter(*pair), with_query(table_url, (p for p in pairs if p != pair)))
            for pair in dict.fromkeys(get_color_filters(request))
        ],
        galleries=await load_page_galleries(request),
    )


async def _has_parent(db: Any, table: str) -> bool:
    return bool((await read_record(db, table)).settings.parent)


async def build_script(datasette: Any, request: Any, database: str, table: str) -> Any:
    """Return the `extra_body_script` that calls static/table_page.js, if the page needs it."""
    html = None
    if not is_version_1(datasette):
        html = await render_toolbar(datasette, request, database, table)
    negated = [pair for pair in get_color_filters(request) if pair[0].endswith(NEGATION_SUFFIX)]
    if not await get_image_sources(datasette, request, database, table):
        return ""
    module_url = htmlsafe_json_dumps(datasette.urls.static_plugins(PLUGIN, "table_page.js"))
    options = htmlsafe_json_dumps({"toolbarHtml": html, "negatedFilters": negated})
    script = f"import {{ extendTablePage }} from {module_url}; extendTablePage({options});"
    return {"module": True, "script": script}
