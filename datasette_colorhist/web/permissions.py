"""Permission checks that match Datasette's own pages, in 0.65 and in 1.0."""

from typing import Any

lazy from datasette.resources import DatabaseResource, TableResource

lazy from ..compat import is_version_1

Actor = dict[str, Any] | None


async def can_view_instance(datasette: Any, actor: Actor) -> bool:
    if is_version_1(datasette):
        return bool(await datasette.allowed(action="view-instance", actor=actor))
    return await _check_first_rule(datasette, actor)


async def can_view_table(datasette: Any, actor: Actor, database: str, table: str) -> bool:
    if is_version_1(datasette):
        resource = TableResource(database, table)
        return bool(await datasette.allowed(action="view-table", resource=resource, actor=actor))
    return await _check_first_rule(
        datasette, actor, ("view-table", (database, table)), ("view-database", database)
    )


async def can_execute_sql(datasette: Any, actor: Actor, database: str) -> bool:
    if is_version_1(datasette):
        resource = DatabaseResource(database)
        return bool(await datasette.allowed(action="execute-sql", resource=resource, actor=actor))
    return await _check_first_rule(datasette, actor, ("view-database", database)) and bool(
        await datasette.permission_allowed(actor, "execute-sql", resource=database, default=True)
    )


async def _check_first_rule(datasette: Any, actor: Actor, *checks: tuple[str, object]) -> bool:
    """Datasette 0.65: the first of `checks` with a rule decides, or else `view-instance`."""
    for action, resource in (*checks, ("view-instance", None)):
        allowed = await datasette.permission_allowed(actor, action, resource=resource, default=None)
        if allowed is not None:
            return bool(allowed)
    return True
