"""Statements that every prediction runs, at the cost of the driver alone.

A small statement takes SQLAlchemy longer than the database, and all of it under the write lock. So each is compiled
once, with SQLAlchemy's own conversions of values, and fails as it would there.
"""

from collections import namedtuple
from collections.abc import Callable, Mapping, Sequence
from typing import Any, cast

from sqlalchemy import Connection, Delete, Dialect, Insert, Select, Update
from sqlalchemy.exc import DBAPIError

Statement = Select[Any] | Insert | Update | Delete


class Prepared:
    """Every value must be given: a column's `default` in Python is not applied."""

    def __init__(self, statement: Statement, *, on_postgresql: Statement | None = None) -> None:
        self._by_dialect = {"sqlite": statement, "postgresql": statement if on_postgresql is None else on_postgresql}
        self._compiled: dict[tuple[str, ...], _Compiled] = {}

    def __call__(self, connection: Connection, values: Mapping[str, Any]) -> Sequence[Any]:
        """The rows, if it gives any. Their columns can be read by name."""
        dialect, key = connection.dialect, (connection.dialect.name, *values)
        statement = self._by_dialect[dialect.name]
        # It is SQLAlchemy that begins a transaction, with its first statement.
        if connection.in_transaction():
            if (compiled := self._compiled.get(key)) is None:
                compiled = self._compiled[key] = _Compiled(statement, dialect, list(values))
            if all(len(values[name]) == 1 for name in compiled.lists):
                return compiled.run(connection, values)
        result = connection.execute(statement, values)
        return result.all() if result.returns_rows else []

    def each(self, connection: Connection, rows: Sequence[Mapping[str, Any]]) -> None:
        if len(rows) == 1:
            self(connection, rows[0])
        elif rows:
            connection.execute(self._by_dialect[connection.dialect.name], rows)


class _Compiled:
    """For one set of names, with one item in the list of each IN."""

    def __init__(self, statement: Statement, dialect: Dialect, names: Sequence[str]) -> None:
        compiled = statement.compile(dialect=dialect, column_keys=list(names))
        assert not [*compiled.insert_prefetch, *compiled.update_prefetch]
        self.lists = [name for name in names if compiled.binds[name].expanding]
        expanded = compiled.construct_expanded_state({name: [0] if name in self.lists else None for name in names})
        given = {name: name for name in names} | {expanded.parameter_expansion[name][0]: name for name in self.lists}
        self._text = expanded.statement
        self._constants = {name: value for name, value in expanded.parameters.items() if name not in given}
        # SQLite's driver takes values by position, and PostgreSQL's by name.
        self._by_name = None if dialect.positional else list(expanded.parameters)
        self._order = [given.get(name, name) for name in expanded.positiontup or self._by_name or ()]
        self._to_driver = _numbered(
            [compiled.binds[name].type.dialect_impl(dialect).bind_processor(dialect) for name in self._order]
        )
        self._types = [each.type.dialect_impl(dialect) for each in statement.exported_columns]
        self._row: Any = namedtuple("Row", statement.exported_columns.keys(), rename=True)  # type: ignore[misc, arg-type]
        self._from_driver: list[tuple[int, Callable[[Any], Any]]] | None = None

    def run(self, connection: Connection, values: Mapping[str, Any]) -> list[Any]:
        known = {**self._constants, **values, **{name: values[name][0] for name in self.lists}}
        sent = _converted([known[name] for name in self._order], self._to_driver)
        dialect, driver = connection.dialect, cast(Any, connection.connection.driver_connection)
        try:
            cursor = driver.execute(self._text, dict(zip(self._by_name, sent, strict=True)) if self._by_name else sent)
            rows = cursor.fetchall() if self._types else []
        except dialect.loaded_dbapi.Error as error:
            if lost := dialect.is_disconnect(error, driver, None):
                connection.invalidate(error)
            raise DBAPIError.instance(
                self._text, None, error, dialect.loaded_dbapi.Error, hide_parameters=True, connection_invalidated=lost
            ) from error
        if rows and self._from_driver is None:
            described = zip(self._types, cursor.description, strict=True)
            self._from_driver = _numbered([kind.result_processor(dialect, column[1]) for kind, column in described])
        return [self._row._make(_converted(list(row), self._from_driver or ())) for row in rows]


def _numbered(conversions: Sequence[Callable[[Any], Any] | None]) -> list[tuple[int, Callable[[Any], Any]]]:
    return [(at, convert) for at, convert in enumerate(conversions) if convert is not None]


def _converted(values: list[Any], conversions: Sequence[tuple[int, Callable[[Any], Any]]]) -> list[Any]:
    for at, convert in conversions:
        values[at] = convert(values[at])
    return values
