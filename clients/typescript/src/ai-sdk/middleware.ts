/** A language model middleware for the AI SDK, which fits a prompt to its model's window through a Handoff server. */

import { type Client, createClient } from "../client.js";
import { invalid } from "../status.js";
import { checkShape } from "../wire.js";
import { Conversations } from "./conversations.js";
import { Fitting, type KnownModel } from "./fitting.js";
import type { Params, Part } from "./prompts.js";

export interface MiddlewareOptions {
  /** By default, one that HANDOFF_SERVER and HANDOFF_API_KEY describe. */
  client?: Client;
  /** By default, the server's figure for the model's id, or what an overflow error states. */
  contextWindow?: number;
  /** Give the model `thread_read` and `thread_search` once something is left out. Default true. */
  readTools?: boolean;
  /** Hide secrets in every prompt, and throw if that fails. Default false. */
  redact?: boolean;
  /** Of the threads that hold the prompts on the server. Default "ai-sdk". */
  project?: string;
  /** Told what was omitted, and of the middleware's own failures. Default `console.warn`. */
  log?: (message: string) => void;
}

/** What `wrapLanguageModel` passes to a middleware. */
interface Call {
  params: any;
  model: any;
}

const OPENING_PARTS = ["stream-start", "response-metadata", "raw"];

/**
 * Use it as `wrapLanguageModel({ model, middleware: handoffMiddleware() })`.
 *
 * A prompt that fits goes through untouched. A longer one is cut, and the middleware itself answers the model's calls to
 * read the rest. After an overflow it tries once more with less. If it fails, the original prompt goes through.
 * With `redact` it throws instead, and a prompt that fits has its secrets hidden too.
 */
export function handoffMiddleware(options: MiddlewareOptions = {}) {
  checkShape(options, [], ["client", "contextWindow", "readTools", "redact", "project", "log"]);
  const { contextWindow, readTools = true, redact = false, project = "ai-sdk", log = console.warn } = options;
  if (contextWindow !== undefined && !(Number.isInteger(contextWindow) && contextWindow > 0)) {
    throw invalid("give contextWindow as a whole number of tokens");
  }
  const conversations = new Conversations(options.client ?? createClient({ retries: 1, timeoutMs: 30_000 }), project);
  const models = new Map<string, KnownModel>();

  async function started({ params, model }: Call): Promise<Fitting> {
    const key = `${model.provider} ${model.modelId}`;
    const known = models.get(key) ?? {
      name: model.modelId,
      version: model.specificationVersion,
      window: contextWindow,
      refusedBytes: Infinity,
      takesTools: readTools,
    };
    models.set(key, known);
    const fitting = new Fitting(params, known, conversations, log, redact);
    await fitting.start();
    return fitting;
  }

  return {
    specificationVersion: "v3" as const,

    async wrapGenerate(call: Call): Promise<any> {
      const fitting = await started(call);
      try {
        return await generate(call.model, fitting);
      } finally {
        fitting.end();
      }
    },

    async wrapStream(call: Call): Promise<any> {
      const fitting = await started(call);
      try {
        const { reader, opening, result } = await open(call.model, fitting);
        return { ...result, stream: streamOf(call.model, fitting, reader, opening) };
      } catch (error) {
        fitting.end();
        throw error;
      }
    },

    /** Delete the threads that hold prompts on the server. It happens by itself when the program ends normally. */
    close: () => conversations.close(),
  };
}

async function sent<T>(fitting: Fitting, send: (params: Params) => Promise<T>): Promise<T> {
  for (;;) {
    try {
      return await send(fitting.params);
    } catch (error) {
      if (!(await fitting.recover(error))) throw error;
    }
  }
}

/** Whether the model only asked to read, and now has its answers. Beside the caller's own tools, reads are dropped. */
async function goesOn(fitting: Fitting, parts: Part[], usage: unknown): Promise<boolean> {
  await fitting.accepted(usage);
  const calls = parts.filter((part) => part.type === "tool-call" && !part.providerExecuted);
  if (!calls.length || !calls.every((call) => fitting.isRead(call))) return false;
  await fitting.answer(calls);
  return true;
}

async function generate(model: any, fitting: Fitting): Promise<unknown> {
  for (let usage; ;) {
    const result: any = await sent(fitting, (params) => model.doGenerate(params));
    const content = result.content.filter((part: Part) => !fitting.isRead(part));
    usage = sum(usage, result.usage);
    if (!(await goesOn(fitting, result.content, result.usage))) return { ...result, content, usage };
  }
}

/** Starts a stream and reads up to its first content, since some providers report an overflow as a part of it. */
async function open(model: any, fitting: Fitting) {
  for (;;) {
    const result: any = await sent(fitting, (params) => model.doStream(params));
    const reader: ReadableStreamDefaultReader<Part> = result.stream.getReader();
    const opening: Part[] = [];
    for (let next; (next = await reader.read().catch(() => undefined))?.value;) {
      opening.push(next.value);
      if (!OPENING_PARTS.includes(next.value.type)) break;
    }
    const last = opening.at(-1);
    if (last?.type !== "error" || !(await fitting.recover(last.error))) return { reader, opening, result };
    void reader.cancel().catch(() => {});
  }
}

/** The model's responses as one stream, without its calls of the read tools. */
function streamOf(model: any, fitting: Fitting, reader: ReadableStreamDefaultReader<Part>, opening: Part[]) {
  const readIds = new Set<string>();
  let [calls, usage, cancelled]: [Part[], unknown, boolean] = [[], undefined, false];

  async function nextPart(): Promise<Part | undefined> {
    for (;;) {
      const part = opening.shift() ?? (await reader.read()).value;
      if (part?.type === "finish") {
        usage = sum(usage, part.usage);
        if (!(await goesOn(fitting, calls, part.usage)) || cancelled) return { ...part, usage };
        void reader.cancel().catch(() => {});
        ({ reader, opening } = await open(model, fitting));
        [calls, opening] = [[], opening.filter(({ type }) => type !== "stream-start")];
        readIds.clear();
        continue;
      }
      if (part?.type === "tool-call") calls.push(part);
      if (part && fitting.isRead(part)) readIds.add(part.id);
      else if (!(part?.type.startsWith("tool-input") && readIds.has(part.id))) return part;
    }
  }

  return new ReadableStream<Part>({
    async pull(controller) {
      const part = await nextPart().catch((error) => {
        fitting.end();
        throw error;
      });
      if (!part || part.type === "finish") fitting.end();
      if (cancelled) await reader.cancel();
      else if (part) controller.enqueue(part);
      else controller.close();
    },
    cancel(reason) {
      cancelled = true;
      fitting.abandon();
      return reader.cancel(reason);
    },
  });
}

/** Two usage objects, added field by field. */
function sum(earlier: any, later: any): any {
  if (earlier == null || later == null) return later ?? earlier;
  if (typeof later !== "object") return typeof later === "number" ? earlier + later : later;
  return Object.fromEntries(Object.entries(later).map(([name, value]) => [name, sum(earlier[name], value)]));
}
