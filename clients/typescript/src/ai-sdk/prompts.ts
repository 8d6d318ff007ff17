/** Between the AI SDK's call options and the OpenAI chat format, in which the server writes a context for it. */

/** Only what is read here is typed, so that the middleware fits each version of the AI SDK. */
export type Part = { type: string; [field: string]: any };
export type Message = { role: string; content: string | Part[] };
export interface Params {
  prompt: Message[];
  tools?: Part[];
  toolChoice?: { type: string };
  responseFormat?: { type: string };
  maxOutputTokens?: number;
  abortSignal?: AbortSignal;
}

export const READ_TOOLS = ["thread_read", "thread_search"];

/** The caller's own tools, for the server to count. */
export function toolDefinitions({ tools = [] }: Params): unknown[] {
  return tools
    .filter((tool) => tool.type === "function" && !READ_TOOLS.includes(tool.name))
    .map(({ name, description, inputSchema }) => ({
      type: "function",
      function: { name, description, parameters: inputSchema },
    }));
}

/** `params` with a context's messages, and any read tools that it defines. `version` is the model's specification. */
export function withContext(params: Params, payload: any, version: string): Params {
  const names = new Map<string, string>();
  const prompt: Message[] = [];
  for (const message of payload.messages) {
    if (message.role === "system") {
      prompt.push(...system(params.prompt, message.content));
    } else if (message.role === "tool") {
      const { tool_call_id: toolCallId, content: value } = message;
      const result = {
        type: "tool-result",
        toolCallId,
        toolName: names.get(toolCallId),
        output: { type: "text", value },
      };
      const last = prompt.at(-1)!;
      if (last.role === "tool") (last.content as Part[]).push(result);
      else prompt.push({ role: "tool", content: [result] });
    } else {
      const calls: Part[] = (message.tool_calls ?? []).map(toolCall);
      for (const call of calls) names.set(call.toolCallId, call.toolName);
      const thought = message.reasoning_content ? [{ type: "reasoning", text: message.reasoning_content }] : [];
      prompt.push({ role: message.role, content: [...thought, ...parts(message.content, version), ...calls] });
    }
  }
  const added = (payload.tools ?? [])
    .map((tool: any) => tool.function)
    .filter((tool: any) => READ_TOOLS.includes(tool.name))
    .map(({ name, description, parameters }: any) => ({
      type: "function",
      name,
      description,
      inputSchema: parameters,
    }));
  return { ...params, prompt, ...(added.length ? { tools: [...(params.tools ?? []), ...added] } : {}) };
}

/** `params` with its tools' descriptions and schemas as a redacted context has them, where they held a secret. */
export function withRedactedTools(params: Params, payload: any): Params {
  const tools = params.tools?.map((tool) => {
    const sent = payload.tools?.find((one: any) => one.function.name === tool.name)?.function;
    const isRedacted = sent && JSON.stringify(sent).includes("[REDACTED:");
    return isRedacted ? { ...tool, description: sent.description, inputSchema: sent.parameters } : tool;
  });
  return tools ? { ...params, tools } : params;
}

/** The caller's own system messages, with their providers' options, if they say the same. */
function system(prompt: Message[], text: string): Message[] {
  const own = prompt.slice(
    0,
    Math.max(
      prompt.findIndex(({ role }) => role !== "system"),
      0,
    ),
  );
  return own.map(({ content }) => content).join("\n\n") === text ? own : [{ role: "system", content: text }];
}

function toolCall(call: any): Part {
  const thoughtSignature = call.extra_content?.google?.thought_signature;
  return {
    type: "tool-call",
    toolCallId: call.id,
    toolName: call.function.name,
    input: JSON.parse(call.function.arguments),
    ...(thoughtSignature && { providerOptions: { google: { thoughtSignature }, vertex: { thoughtSignature } } }),
  };
}

function parts(content: string | Part[] | null, version: string): Part[] {
  if (!Array.isArray(content)) return content ? [{ type: "text", text: content }] : [];
  return content.map((part) => {
    if (part.type === "text") return part;
    const link: string = part.image_url?.url ?? part.file.file_data;
    const inline = /^data:([^;,]*);base64,/.exec(link);
    const data = inline ? link.slice(inline[0].length) : new URL(link);
    const tagged = inline ? { type: "data", data } : { type: "url", url: data };
    const mediaType = inline?.[1] ?? (part.image_url ? "image/*" : "application/pdf");
    return { type: "file", mediaType, filename: part.file?.filename, data: version < "v4" ? data : tagged };
  });
}
