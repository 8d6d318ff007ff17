"""What a tool returned, as text and attachments."""

from handoff_service.core.limits import Limits
from handoff_service.core.thread.items import Attachment
from handoff_service.formats.parsing.values import label, section, text, to_json
from handoff_service.formats.wire.common.attachments import attachment

TEXT_BLOCKS = frozenset({"text", "input_text", "output_text"})


def tool_output(content: object, limits: Limits) -> tuple[str, tuple[Attachment, ...]]:
    """Text stays as it is. Anything else that is not a file becomes JSON, so nothing is lost."""
    if content is None or isinstance(content, str):
        return text(content), ()
    if not isinstance(content, list | tuple):
        return to_json(content, limits), ()
    pieces, files, has_blocks = [], [], not content
    for element in content:
        block = section(element)
        kind = label(block.get("type"))
        if isinstance(block.get("text"), str) and (kind in TEXT_BLOCKS or len(block) == 1):
            pieces.append(text(block["text"]))
        elif block.keys() == {"json"}:
            pieces.append(to_json(block["json"], limits))
        elif file := attachment(block):
            files.append(file)
        elif kind == "web_search_result":
            pieces.append(to_json({key: block[key] for key in block if key != "encrypted_content"}, limits))
        else:
            pieces.append(to_json(element, limits))
            continue
        has_blocks = True
    return ("\n".join(pieces), tuple(files)) if has_blocks else (to_json(content, limits), ())
