"""Bytes to a JSON document, within limits. Every route and every JSON file is read here."""

import json
import math
import re
import zlib
from typing import Any

import numpy as np

from wardcast.errors import InputTooLarge, InvalidInput, MalformedInput
from wardcast.records import field_path, printable
from wardcast.settings import ScoringSettings

MAX_FIELDS = 1000
GZIP_MAGIC = b"\x1f\x8b"
# No database stores these two: PostgreSQL refuses NUL, and a lone surrogate is not Unicode.
_UNSTORABLE = re.compile("[\x00\ud800-\udfff]")


def too_large(limit: int) -> InputTooLarge:
    return InputTooLarge(
        f"The request is larger than the limit of {limit:,} bytes. Send fewer events, or raise WARDCAST_MAX_BODY_BYTES."
    )


def read_json(body: bytes, settings: ScoringSettings) -> Any:
    """Parse JSON, gzipped or not, with or without a byte-order mark. All numbers in the result are finite."""
    text = decode(unpack(body, settings.max_body_bytes))
    if not text.strip():
        raise MalformedInput("The request is empty. Send a JSON document.")
    if _depth(text) > settings.max_nesting:
        raise InvalidInput.at(
            "", f"The JSON is nested deeper than the limit of {settings.max_nesting} levels. Flatten it."
        )
    suspect = "\\u" in text

    def real(literal: str) -> float:
        nonlocal suspect
        number = float(literal)
        suspect = suspect or not math.isfinite(number)
        return number

    def whole(literal: str) -> int | float:
        return int(literal) if len(literal) < 20 else real(literal)

    try:
        document = json.loads(text, parse_float=real, parse_constant=real, parse_int=whole, object_pairs_hook=_object)
    except json.JSONDecodeError as error:
        cut_short = error.pos >= len(text.rstrip()) or error.msg.startswith("Unterminated")
        advice = "It seems truncated: send the whole document." if cut_short else "Correct it there."
        if error.msg == "Extra data" and text[error.pos] == "{":
            advice = "Send one document at a time. A file with one on each line must be named .jsonl."
        raise MalformedInput(
            f"This is not valid JSON: {error.msg.removesuffix(' at')} at line {error.lineno}, column {error.colno}. "
            + advice
        ) from None
    if suspect:
        _refuse_unusable(document, ())
    return document


def unpack(body: bytes, limit: int) -> bytes:
    """The body itself, or what it holds if it is gzipped, never expanded past the limit."""
    if len(body) > limit:
        raise too_large(limit)
    if not body.startswith(GZIP_MAGIC):
        return body
    unpacked = bytearray()
    # Appending to a gzip file adds a member. Each costs a copy of what follows it, so their number is bounded.
    for _ in range(64):
        stream = zlib.decompressobj(wbits=31)
        try:
            unpacked += stream.decompress(body, limit + 1 - len(unpacked))
        except zlib.error:
            break
        if len(unpacked) > limit:
            raise too_large(limit)
        if not stream.eof:
            break
        if not (body := stream.unused_data):
            return bytes(unpacked)
    raise MalformedInput("The gzip data is damaged or truncated. Compress it again, as one stream.")


def decode(body: bytes) -> str:
    try:
        return body.decode(json.detect_encoding(body))
    except UnicodeDecodeError as error:
        raise MalformedInput(f"Byte {error.start} is not valid UTF-8. Encode the JSON as UTF-8.") from None


def _depth(text: str) -> int:
    """Measured before parsing, because the parser recurses."""
    marks = text.encode().replace(b"\\\\", b"").replace(b'\\"', b"").translate(None, _NOT_MARKS)
    letters = np.frombuffer(marks, dtype=np.uint8)
    in_string = np.logical_xor.accumulate(letters == ord('"'))
    return int(np.cumsum(_STEP[letters[~in_string]], dtype=np.int32).max(initial=0))


_NOT_MARKS = bytes(set(range(256)) - set(b'"[]{}'))
_STEP = np.array([(letter in b"[{") - (letter in b"]}") for letter in range(256)], dtype=np.int8)


def _object(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
    # Each unknown field would cost an error of a hundred times its size.
    if len(pairs) > MAX_FIELDS:
        raise InvalidInput.at(
            "", f"An object has more than the limit of {MAX_FIELDS:,} fields. Send only the known ones."
        )
    fields = dict(pairs)
    if len(fields) < len(pairs):
        seen: set[str] = set()
        for name, _ in pairs:
            if name in seen:
                raise InvalidInput.at(printable(name), "This field appears twice in one object. Send it once.")
            seen.add(name)
    return fields


def _refuse_unusable(node: object, path: tuple[str | int, ...]) -> None:
    if isinstance(node, float) and not math.isfinite(node):
        raise InvalidInput.at(
            field_path(path), "Not a finite number (NaN, infinite or too large). Send a finite number, or leave it out."
        )
    if isinstance(node, str) and _UNSTORABLE.search(node):
        raise InvalidInput.at(field_path(path), "The text holds a NUL character or a lone surrogate. Remove it.")
    if isinstance(node, dict):
        for name, inner in node.items():
            _refuse_unusable(name, path)
            _refuse_unusable(inner, (*path, name))
    elif isinstance(node, list):
        for index, inner in enumerate(node):
            _refuse_unusable(inner, (*path, index))
