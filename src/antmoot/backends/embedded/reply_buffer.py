"""Splits generated text into thinking and reply as it arrives, without rescanning earlier text."""

from antmoot.core.text import ThinkingTags, truncate_at_stop


class ReplyBuffer:
    """The text of one generation.

    Args:
        tags: The tags that enclose the model's thinking and its reply.
        stop_strings: Strings that end the reply. They have no effect in the thinking.
        is_thinking: Whether the prompt ends inside an open thinking block.
        detects_thinking: Whether tags in the reply are interpreted. A constrained reply is literal.
    """

    def __init__(
        self, tags: ThinkingTags, stop_strings: tuple[str, ...], *, is_thinking: bool, detects_thinking: bool
    ) -> None:
        self._tags, self._detects_thinking = tags, detects_thinking
        self._stop_strings = tuple(filter(None, (*stop_strings, tags.reply_close)))
        self._overlap = max(map(len, (tags.open, tags.close, *self._stop_strings)))
        self._header = ""
        """Text at the start of the reply that may be the beginning of `tags.reply_open`."""
        self._streamed_length = 0
        self.is_thinking = self.has_thinking = is_thinking
        self.thinking = self.text = ""
        self.has_stop_string = False

    def append(self, piece: str) -> None:
        if self.is_thinking:
            scan_start = max(0, len(self.thinking) - self._overlap)
            self.thinking += piece
            if (index := self.thinking.find(self._tags.close, scan_start)) < 0:
                return
            self.thinking, piece = self.thinking[:index], self.thinking[index + len(self._tags.close) :]
            self.is_thinking = False
        scan_start = max(0, len(self.text) - self._overlap)
        self.text += piece if self.text else self._skip_header(piece)
        if self._detects_thinking and not self.has_thinking and self._detect_thinking(scan_start):
            return
        tail, self.has_stop_string = truncate_at_stop(self.text[scan_start:], self._stop_strings)
        if self.has_stop_string:
            self.text = self.text[:scan_start] + tail

    def convert_thinking_to_reply(self) -> None:
        """Treat the text of an unclosed thinking block as the reply."""
        text, self.thinking, self.is_thinking = self.thinking, "", False
        self.append(text)

    def take_final_text(self) -> str:
        """Return the new part of `text` that no later piece can turn into a stop string or into thinking."""
        if not self.has_thinking and self._tags.open.strip().startswith(self.text.lstrip()):
            return ""
        start = self._streamed_length
        for end in range(max(start, len(self.text) - self._overlap), len(self.text) + 1):
            if any(stop_string.startswith(self.text[end:]) for stop_string in self._stop_strings):
                break
        self._streamed_length = end
        self._detects_thinking = self._detects_thinking and not end
        return self.text[start:end]

    def _skip_header(self, piece: str) -> str:
        """Return the start of the reply without its opening tag, or whitespace that follows the thinking."""
        text, reply_open = self._header + piece, self._tags.reply_open
        self._header = text if reply_open.startswith(text) and text != reply_open else ""
        text = "" if self._header else text.removeprefix(reply_open)
        return text.lstrip() if self.has_thinking else text

    def _detect_thinking(self, scan_start: int) -> bool:
        """Move the text to the thinking if it starts with the opening tag, or has an unquoted closing tag."""
        open_tag, close_index = self._tags.open.strip(), self.text.find(self._tags.close, scan_start)
        is_closed = close_index >= 0 and not self.text.endswith(("`", '"'), 0, close_index)
        if not (is_closed or self.text[: 2 * self._overlap].lstrip().startswith(open_tag)):
            return False
        text, self.text = self.text.lstrip().removeprefix(open_tag), ""
        self.is_thinking = self.has_thinking = True
        self.append(text)
        return True
