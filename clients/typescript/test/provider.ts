/** A stand-in for a paid OpenAI-compatible API, reached through the AI SDK's real provider. */

import { createOpenAICompatible } from "@ai-sdk/openai-compatible";

export const LIMIT = 16_000;

/** A reply's text, its tool calls by name, or a whole HTTP response. */
type Reply = string | Record<string, object> | Response;

export const refusal = (status: number, message: string, headers = {}) =>
  Response.json({ error: { message } }, { status, headers });
export const tokensOf = (body: any) => Math.ceil(JSON.stringify([body.messages, body.tools]).length / 4);

/** A model that refuses more than `LIMIT` tokens or an unanswered call, and otherwise says what `reply` does. */
export function modelThat(reply: (body: any) => Reply, name = "small") {
  const requests: any[] = [];
  async function fetch(_: unknown, init?: RequestInit) {
    const body = JSON.parse(init!.body as string);
    requests.push(body);
    const said = reply(body);
    if (said instanceof Response) return said;
    const tokens = tokensOf(body);
    if (tokens > LIMIT)
      return refusal(400, `This model's maximum context length is ${LIMIT} tokens. You requested ${tokens}.`);
    const asked = body.messages.flatMap((message: any) => message.tool_calls ?? []).map((call: any) => call.id);
    const answered = body.messages.flatMap((message: any) => message.tool_call_id ?? []);
    if (asked.join() !== answered.join()) return refusal(400, "A call has no result.");
    const calls = Object.entries(typeof said === "string" ? {} : said).map(([name, input], index) => ({
      index,
      id: `c${requests.length}_${index}`,
      type: "function",
      function: { name, arguments: JSON.stringify(input) },
    }));
    const message = { role: "assistant", ...(calls.length ? { tool_calls: calls } : { content: said }) };
    const choice = { index: 0, finish_reason: calls.length ? "tool_calls" : "stop" };
    const usage = { prompt_tokens: tokens, completion_tokens: 5 };
    if (!body.stream) return Response.json({ choices: [{ ...choice, message }], usage });
    return events({ choices: [{ ...choice, delta: message }], usage });
  }
  return { requests, model: createOpenAICompatible({ name: "test", baseURL: "http://127.0.0.1", fetch })(name) };
}

export function events(data: object): Response {
  const headers = { "content-type": "text/event-stream" };
  return new Response(`data: ${JSON.stringify(data)}\n\ndata: [DONE]\n\n`, { headers });
}
