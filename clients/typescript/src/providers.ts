/** Reading the providers' SDK objects, without importing any SDK. */

import { invalid } from "./status.js";

const CALL_WRAPPERS = ["function", "custom", "functionCall", "toolUse"];

export function toJson(value: unknown): string {
  return JSON.stringify(value, function (this: Record<string, unknown>, key, converted: unknown) {
    const original = this[key];
    return original instanceof Uint8Array ? Buffer.from(original).toString("base64") : converted;
  });
}

/** From a tool call of OpenAI chat or Responses, Anthropic, Gemini or Bedrock, or the block that holds it. */
export function toolCall(call: unknown): { name: string; arguments: string; callId: string } {
  const outer = Object(call);
  const fields = { ...outer, ...CALL_WRAPPERS.map((key) => outer[key]).find(Boolean) };
  if (!fields.name) throw invalid("this is not a tool call: give one call from the model's response");
  const given = fields.arguments || fields.input || fields.args || {};
  return {
    name: fields.name,
    arguments: typeof given === "string" ? given : toJson(given),
    callId: fields.call_id || fields.callId || fields.toolUseId || fields.id || "",
  };
}
