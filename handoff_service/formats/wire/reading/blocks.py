"""The content of one message. Each block is known by its own shape, so providers' blocks may be mixed."""

from handoff_service.core.thread.items import Attachment, Kind, ProviderState, Status
from handoff_service.formats.parsing.transcript import Transcript
from handoff_service.formats.parsing.values import Malformed, Record, first, label, mapping, section, sequence, text
from handoff_service.formats.wire.reading.media import attachment
from handoff_service.formats.wire.reading.outputs import TEXT_BLOCKS, function_response, tool_output

_CALLS = frozenset({"tool_use", "server_tool_use", "mcp_tool_use"})
_BEDROCK_KEYS = frozenset({"toolUse", "toolResult", "reasoningContent", "citationsContent", "guardContent"})


class Content:
    """Reads blocks into `out` as messages of `kind`. Text is gathered until something else comes between.

    `shapes` gains the wire formats that the blocks give away.
    """

    def __init__(self, out: Transcript, kind: Kind, shapes: set[str], keep_data: bool = False) -> None:
        self._out, self._kind, self._shapes, self._keep_data = out, kind, shapes, keep_data
        self._texts: list[str] = []
        self._files: list[Attachment] = []
        self._signature: ProviderState | None = None
        self._separator = "\n\n"

    def read(self, content: object, fragments: bool = False) -> None:
        """`fragments` says that neighbouring texts are pieces of one, not paragraphs."""
        if fragments:
            self._separator = ""
        for block in content if isinstance(content, list | tuple) else () if content is None else (content,):
            if isinstance(block, str):
                self._texts.append(text(block))
            else:
                self._out.read(self._block, block, "block")
        self._flush()

    def _flush(self) -> None:
        said, files = self._separator.join(filter(None, self._texts)), tuple(self._files)
        if self._kind is not Kind.ASSISTANT_MESSAGE:
            self._out.say(self._kind, said, files)
        elif said or files:
            self._out.reply(self._kind, said, self._signature, files)
        self._texts, self._files, self._signature = [], [], None

    def _block(self, block: Record) -> None:
        kind = text(block.get("type"))
        if kind in TEXT_BLOCKS:
            self._texts.append(text(block.get("text")))
            if kind != "text":
                self._shapes.add("openai-responses")
            if block.get("citations"):
                self._separator = ""
        elif kind == "refusal":
            self._texts.append(text(block.get("refusal")))
        elif file := attachment(block, self._keep_data):
            self._out.limits.check("item_bytes", len(file.data), "an attachment's size in bytes")
            self._files.append(file)
            if "source" in block:
                self._shapes.add("anthropic")
        elif kind:
            self._anthropic(kind, block)
        elif not _BEDROCK_KEYS.isdisjoint(block):
            self._shapes.add("bedrock")
            self._bedrock(block)
        else:
            self._part(block)

    def _before_action(self) -> None:
        """A model's text keeps its place among its calls. A person's text follows the results that it came with."""
        if self._kind is Kind.ASSISTANT_MESSAGE:
            self._flush()

    def _anthropic(self, kind: str, block: Record) -> None:
        out = self._out
        self._before_action()
        if kind in _CALLS:
            out.call(text(block.get("name")), block.get("input"), text(block.get("id")))
        elif kind.endswith("tool_result"):
            content = block.get("content")
            output, files = tool_output(content, out.limits)
            failed = block.get("is_error") or label(section(content).get("type")).endswith("_error")
            status = Status.FAILED if failed else Status.COMPLETED
            out.result(text(block.get("tool_use_id")), output, status, attachments=files)
        elif kind in ("thinking", "redacted_thinking"):
            out.reply(Kind.REASONING, text(block.get("thinking")), out.state("anthropic", block))
        elif kind == "compaction":
            summary = text(block.get("content"))
            if first(block, "encrypted_content", "signature"):
                out.reply(Kind.PROVIDER_STATE, "", out.state("anthropic", block))
            out.say(Kind.SUMMARY, summary)
        else:
            return out.info.skip(f"block {kind}")
        return self._shapes.add("anthropic")

    def _bedrock(self, block: Record) -> None:
        out = self._out
        if "citationsContent" in block:
            self._separator = ""
            self._texts.append(tool_output(mapping(block["citationsContent"]).get("content"), out.limits)[0])
            return
        if "guardContent" in block:
            self._texts.append(text(mapping(mapping(block["guardContent"]).get("text")).get("text")))
            return
        self._before_action()
        if "toolUse" in block:
            call = mapping(block["toolUse"])
            out.call(text(call.get("name")), call.get("input"), text(call.get("toolUseId")))
        elif "toolResult" in block:
            result = mapping(block["toolResult"])
            output, files = tool_output(result.get("content"), out.limits)
            status = Status.FAILED if result.get("status") == "error" else Status.COMPLETED
            out.result(text(result.get("toolUseId")), output, status, attachments=files)
        else:
            readable = section(mapping(block["reasoningContent"]).get("reasoningText")).get("text")
            out.reply(Kind.REASONING, text(readable), out.state("bedrock", block))

    def _part(self, part: Record) -> None:
        """A Gemini part, or Bedrock's text block, which looks the same."""
        out = self._out
        signed = first(part, "thoughtSignature", "thought_signature")
        signature = out.state("gemini", {"thoughtSignature": signed}) if signed else None
        if part.get("thought"):
            self._before_action()
            block = {"text": text(part.get("text")), "thought": True} | ({"thoughtSignature": signed} if signed else {})
            out.reply(Kind.REASONING, text(part.get("text")), out.state("gemini", block))
        elif (value := first(part, "functionCall", "function_call")) is not None:
            self._before_action()
            call = mapping(value)
            out.call(text(call.get("name")), call.get("args"), text(call.get("id")), signature)
        elif (value := first(part, "functionResponse", "function_response")) is not None:
            self._function_response(mapping(value))
        elif (value := first(part, "executableCode", "executable_code")) is not None:
            self._before_action()
            out.call("code_execution", mapping(value), "", signature)
        elif (value := first(part, "codeExecutionResult", "code_execution_result")) is not None:
            result = mapping(value)
            status = Status.COMPLETED if label(result.get("outcome")) in ("", "OUTCOME_OK") else Status.FAILED
            out.result("", text(result.get("output")), status, name="code_execution")
        elif "text" in part or signed:
            self._texts.append(text(part.get("text")))
            self._signature = signature or self._signature
        elif not part:
            raise Malformed
        elif "cachePoint" not in part:
            out.info.skip(f"block {next(iter(part))}")

    def _function_response(self, result: Record) -> None:
        out, response = self._out, result.get("response")
        if isinstance(response, dict):
            output, status = function_response(response, out.limits)
        else:
            output, status = tool_output(response, out.limits)[0], Status.COMPLETED
        files = tuple(filter(None, (attachment(mapping(part)) for part in sequence(result.get("parts")))))
        out.result(text(result.get("id")), output, status, name=text(result.get("name")), attachments=files)
