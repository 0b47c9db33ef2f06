"""Stores EOIO messages in SQLite, once and in order, and confirms them with receipts.

    python consumer.py parts.db 'plant/press-1/part' --port 1883

It needs paho-mqtt 2, and takes envelopes and bundles. docs/receipts.md has the protocol.
"""

import argparse
import json
import logging
import sqlite3
from typing import Any

import paho.mqtt.client as mqtt

SCHEMA = """
CREATE TABLE IF NOT EXISTS messages (id INTEGER PRIMARY KEY, uuid TEXT NOT NULL, envelope TEXT NOT NULL);
CREATE TABLE IF NOT EXISTS streams (stream TEXT PRIMARY KEY, last INTEGER NOT NULL);
"""


def store(database: sqlite3.Connection, envelope: dict[str, Any]) -> int:
    """Stores the envelope if it is the next of its stream, and returns the stream's last seq."""
    stream, seq = envelope["stream"], envelope["seq"]
    (last,) = database.execute("SELECT last FROM streams WHERE stream = ?", [stream]).fetchone() or [0]
    if seq != max(last, envelope["settled"]) + 1:
        return last
    database.execute("INSERT INTO messages (uuid, envelope) VALUES (?, ?)", [envelope["uuid"], json.dumps(envelope)])
    database.execute("REPLACE INTO streams VALUES (?, ?)", [stream, seq])
    return seq


def receipt(database: sqlite3.Connection, stream: str, last: int) -> str:
    """With the uuid of the last message, an agent that was restored from a backup can tell that it is not its own."""
    query = """SELECT uuid FROM messages
               WHERE json_extract(envelope, '$.stream') = ? AND json_extract(envelope, '$.seq') = ?
               ORDER BY id DESC LIMIT 1"""
    found = last > 0 and database.execute(query, [stream, last]).fetchone()
    return json.dumps({"stream": stream, "seq": last, "uuid": found[0] if found else None})


def on_message(client: mqtt.Client, database: sqlite3.Connection, message: mqtt.MQTTMessage) -> None:
    try:
        payload = json.loads(message.payload)
        with database:  # The messages and `last` are one transaction, and the receipts follow its commit.
            envelopes = payload if isinstance(payload, list) else [payload]
            receipts = {(each["reply_to"], each["stream"]): store(database, each) for each in envelopes}
        for (topic, stream), last in receipts.items():
            client.publish(topic, receipt(database, stream, last))
    except (ValueError, KeyError, TypeError) as cause:
        logging.warning("a message on %s is not an envelope that asks for a receipt: %r", message.topic, cause)


def main() -> None:
    parser = argparse.ArgumentParser(description="Stores EOIO messages in SQLite, and confirms them.")
    parser.add_argument("database")
    parser.add_argument("topics", nargs="+", help="filters that cover all topics of the stream")
    parser.add_argument("--host", default="127.0.0.1")
    parser.add_argument("--port", type=int, default=1883)
    options = parser.parse_args()

    database = sqlite3.connect(options.database)
    database.executescript(SCHEMA)
    # No lasting session is needed: the agent sends again whatever has no receipt.
    client = mqtt.Client(mqtt.CallbackAPIVersion.VERSION2, userdata=database, protocol=mqtt.MQTTv5)
    client.on_connect = lambda *_: client.subscribe([(topic, 1) for topic in options.topics])
    client.on_message = on_message
    client.reconnect_delay_set(max_delay=5)
    client.connect_async(options.host, options.port)
    client.loop_forever(retry_first_connection=True)


if __name__ == "__main__":
    main()
