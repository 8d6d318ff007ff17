/** What a provider's error says, wrapped or not, read without importing any SDK. */

import { invalid } from "./status.js";

const MOST_CAUSES = 8;
const END_CHARS = 8_000;
const GAVE_UP_WAITING = [408, 499];
const TURNED_AWAY = [503, 529];
const WAIT_HEADERS = ["retry-after-ms", "retry-after"];

/** The `message` and `status` fields of a request about `error`. The server reads only a long message's ends. */
export function described(error: unknown, status?: number): { message: string; status?: number } {
  if (!["string", "object"].includes(typeof error) || error === null || error instanceof Promise) {
    throw invalid("give error as what was thrown, its text, or the response's body");
  }
  if (status != null && !Number.isInteger(status)) throw invalid("give status as a whole number, such as 429");
  const chain: unknown[] = [];
  for (let one: any = error; one != null && chain.length < MOST_CAUSES; one = triesOf(one).at(-1) ?? one.cause) {
    chain.push(one);
  }
  const text = [...chain.flatMap(waits), ...chain.map(textOf)].join(". ");
  const message = text.length > 2 * END_CHARS ? `${text.slice(0, END_CHARS)}. ${text.slice(-END_CHARS)}` : text;
  return { message: Buffer.from(message).toString(), status: status ?? chain.map(httpStatus).find(Boolean) };
}

/** Whether the provider surely did not take the request, on any try. After a 500, 502 or 504 it may have. */
export function isRefusal(error: unknown, depth = MOST_CAUSES): boolean {
  if (!error || !depth) return false;
  const [tries, status] = [triesOf(error), httpStatus(error)];
  if (tries.length) return tries.every((one) => isRefusal(one, depth - 1));
  if (!status) return isRefusal(Object(error).cause, depth - 1);
  return TURNED_AWAY.includes(status) || (status >= 400 && status < 500 && !GAVE_UP_WAITING.includes(status));
}

/** The errors inside the AI SDK's RetryError or an AggregateError. */
function triesOf(error: unknown): unknown[] {
  const { errors, lastError } = Object(error);
  return error instanceof Error && Array.isArray(errors) ? errors : lastError ? [lastError] : [];
}

function httpStatus(error: unknown): number | undefined {
  const { status, statusCode, response, $metadata } = Object(error);
  const found = [status, statusCode, response?.status, $metadata?.httpStatusCode];
  return found.find((one) => Number.isInteger(one) && one >= 100 && one < 600);
}

function waits(error: unknown): string[] {
  const { headers, responseHeaders, response, $response } = Object(error);
  const all = responseHeaders ?? headers ?? response?.headers ?? $response?.headers ?? {};
  return WAIT_HEADERS.flatMap((name) => {
    const value = typeof all.get === "function" ? all.get(name) : all[name];
    return value ? [`${name}: ${value}`] : [];
  });
}

function textOf(error: any): string {
  if (!(error instanceof Error)) return bodyText(error);
  const { code, responseBody, error: body, response } = error as any;
  const said = [
    ...new Set([error.constructor.name, error.name].filter((name) => name !== "Error")),
    error.message,
    code,
    responseBody ?? body ?? response?.data,
  ];
  return said.filter(Boolean).map(bodyText).join(". ");
}

function bodyText(body: any): string {
  if (body instanceof Uint8Array) return Buffer.from(body).toString();
  try {
    return typeof body === "object" ? JSON.stringify(body) : String(body);
  } catch {
    return String(body.message); // It refers to itself.
  }
}
