"""The desk's database: orders, refunds, the mail to be sent, and each conversation."""

import json
import sqlite3

SCHEMA = """
create table if not exists orders (id primary key, customer, total);
create table if not exists refunds (order_id, amount, key unique);
create table if not exists outbox (address, text, key unique);
create table if not exists conversations (id primary key, messages);
"""


class Store:
    def __init__(self, path):
        self.db = sqlite3.connect(path, isolation_level=None)
        self.db.executescript(SCHEMA)

    def rows(self, statement, *values):
        return self.db.execute(statement, values).fetchall()

    def refundable(self, order_id):
        totals = self.rows("select total from orders where id = ?", order_id)
        if not totals:
            raise LookupError(f"There is no order {order_id}.")
        [(paid,)] = self.rows("select total(amount) from refunds where order_id = ?", order_id)
        return totals[0][0] - int(paid)

    def load(self, session):
        saved = self.rows("select messages from conversations where id = ?", session)
        return json.loads(saved[0][0]) if saved else []

    def save(self, session, messages):
        self.rows("replace into conversations values (?, ?)", session, json.dumps(messages))
