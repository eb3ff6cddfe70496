import pytest

from datasette_colorhist import sql


@pytest.fixture
def db(db):
    """With the functions as a server has them, so that `support.sql.refusal` can hear why."""
    sql.register_functions(db.conn, is_served=True)
    return db
