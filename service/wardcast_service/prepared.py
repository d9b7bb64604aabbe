"""Statements that every prediction runs, at the cost of the driver alone.

On SQLite a statement takes SQLAlchemy several times longer than the database, and all of it under the write lock. So
each is compiled once, with SQLAlchemy's own conversions of values. On PostgreSQL it is executed in the usual way.
"""

import sqlite3
from collections import namedtuple
from collections.abc import Callable, Mapping, Sequence
from typing import Any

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
        dialect, names = connection.dialect, tuple(values)
        statement = self._by_dialect[dialect.name]
        # It is SQLAlchemy that begins a transaction, with its first statement.
        if dialect.name == "sqlite" and connection.in_transaction():
            if (compiled := self._compiled.get(names)) is None:
                compiled = self._compiled[names] = _Compiled(statement, dialect, names)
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
        self._order = [given.get(name, name) for name in expanded.positiontup or ()]
        self._to_driver = _numbered(
            [compiled.binds[name].type.dialect_impl(dialect).bind_processor(dialect) for name in self._order]
        )
        columns = statement.exported_columns
        self._from_driver = _numbered(
            [each.type.dialect_impl(dialect).result_processor(dialect, None) for each in columns]
        )
        self._row: Any = namedtuple("Row", columns.keys(), rename=True)  # type: ignore[misc]

    def run(self, connection: Connection, values: Mapping[str, Any]) -> list[Any]:
        known = {**self._constants, **values, **{name: values[name][0] for name in self.lists}}
        sent = _converted([known[name] for name in self._order], self._to_driver)
        driver: Any = connection.connection.driver_connection
        try:
            rows = driver.execute(self._text, sent).fetchall()
        except sqlite3.Error as error:
            raise DBAPIError.instance(self._text, None, error, sqlite3.Error, hide_parameters=True) from error
        return [self._row._make(_converted(list(row), self._from_driver)) for row in rows]


def _numbered(conversions: Sequence[Callable[[Any], Any] | None]) -> list[tuple[int, Callable[[Any], Any]]]:
    return [(at, convert) for at, convert in enumerate(conversions) if convert is not None]


def _converted(values: list[Any], conversions: Sequence[tuple[int, Callable[[Any], Any]]]) -> list[Any]:
    for at, convert in conversions:
        values[at] = convert(values[at])
    return values
