"""Requires images, audio and files to be inline, because an upstream server would fetch a URL or a path."""

import re

from antmoot.backends.remote.proxy import Document
from antmoot.server.errors import ApiError

COMMON_PART_FIELDS = {"type", "text", "cache_control", "prompt_cache_breakpoint"}
DATA_URL, WEB_URL, BASE64 = r"data:[^,]{0,200},", r"https?://", r"[A-Za-z0-9+/]{256}[A-Za-z0-9+/=\r\n]*\Z"
MEDIA_FIELDS = {
    "image_url": ("url", DATA_URL),
    "file": ("file_data", DATA_URL),
    "input_audio": ("data", BASE64),
}
"""For each type of content part, the field that holds its data, and the pattern that the data must match."""
METADATA_FIELDS = {"detail", "filename", "format"}


def validate_inline_media(upstream_body: Document, *, allow_image_urls: bool) -> None:
    """Raise an `ApiError` if a content part of `upstream_body` could refer to an external resource."""
    for message in upstream_body["messages"]:
        if isinstance(content := message.get("content"), list):
            for part in content:
                if error := _find_part_error(part, allow_image_urls):
                    raise ApiError.for_unsupported("messages", error)


def _find_part_error(part: Document, allow_image_urls: bool) -> str | None:
    part_type = part["type"]
    if part_type not in (*MEDIA_FIELDS, "text", "refusal"):
        return f"content of type {part_type!r} is not supported"
    if unknown_fields := sorted(part.keys() - COMMON_PART_FIELDS - {part_type}):
        return f"{unknown_fields[0]!r} is not supported in content of type {part_type}"
    if part_type not in MEDIA_FIELDS:
        return None
    data_field, pattern = MEDIA_FIELDS[part_type]
    if allow_image_urls and part_type == "image_url":
        pattern += f"|{WEB_URL}"
    media = part.get(part_type)
    media = media if isinstance(media, dict) else {data_field: media}
    if media.keys() - METADATA_FIELDS == {data_field} and re.match(pattern, str(media[data_field])):
        return None
    hint = ", or start the server with --image-urls" if part_type == "image_url" else ""
    return f"{part_type} must hold its data in {data_field!r}, not a URL or a file name: send base64{hint}"
