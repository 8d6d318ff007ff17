/** Making one RPC: its request id, key, deadline and retries. */

import { randomUUID } from "node:crypto";
import { setTimeout as sleep } from "node:timers/promises";
import type {
  DescMessage,
  DescMethodStreaming,
  DescMethodUnary,
  MessageInitShape,
  MessageShape,
} from "@bufbuild/protobuf";
import { create, toBinary } from "@bufbuild/protobuf";
import { Code, ConnectError, type Transport } from "@connectrpc/connect";
import { createGrpcTransport, Http2SessionManager } from "@connectrpc/connect-node";
import { endpoint } from "./endpoint.js";
import { UnavailableError } from "./errors.js";
import { errorOf, invalid } from "./status.js";

export interface ClientOptions {
  /** HOST:PORT or unix:PATH. Default HANDOFF_SERVER, else 127.0.0.1:7420. */
  server?: string;
  /** An API key or a read token. Default HANDOFF_API_KEY. */
  key?: string;
  /** True for the public authorities, or the path of an authority's certificate. On for any other machine. */
  tls?: boolean | string;
  /** For a call with all its retries. Default 60,000. */
  timeoutMs?: number;
  /** The same for a call that streams. Default 1,800,000. */
  streamTimeoutMs?: number;
  /** Default 5. */
  retries?: number;
}

export interface CallOptions {
  timeoutMs?: number;
  signal?: AbortSignal;
}

const FIRST_PAUSE_MS = 200;
const LONGEST_PAUSE_MS = 2_000;
const LONGEST_TIMEOUT_MS = 99_999_999; // gRPC's header has room for eight digits

/** A connection that never holds the process. A call that is being awaited does, through the timer of its deadline. */
class UnheldSession extends Http2SessionManager {
  override async request(...request: Parameters<Http2SessionManager["request"]>) {
    const stream = await super.request(...request);
    stream.session?.unref();
    return stream;
  }
}

/** A connection with its key, deadlines and number of retries, through which every call makes its RPCs. */
export class Wire {
  readonly #session: Http2SessionManager;
  readonly #transport: Transport;
  readonly #headers: Record<string, string>;
  readonly #timeoutMs: number;
  readonly #streamTimeoutMs: number;
  readonly #retries: number;
  #running = 0;

  constructor(options: ClientOptions) {
    const key = (options.key ?? process.env.HANDOFF_API_KEY ?? "").trim();
    if (/[^ -~]/.test(key)) throw invalid("the key has a character that no key has: copy it again");
    const { baseUrl, ...socket } = endpoint(options.server, options.tls);
    this.#session = new UnheldSession(baseUrl, {}, socket);
    this.#transport = createGrpcTransport({ baseUrl, sessionManager: this.#session });
    this.#headers = key ? { authorization: `Bearer ${key}` } : {};
    this.#timeoutMs = options.timeoutMs ?? 60_000;
    this.#streamTimeoutMs = options.streamTimeoutMs ?? 1_800_000;
    this.#retries = options.retries ?? 5;
  }

  async call<I extends DescMessage, O extends DescMessage>(
    method: DescMethodUnary<I, O>,
    request: MessageInitShape<I>,
    options: CallOptions = {},
  ): Promise<MessageShape<O>> {
    const { timeoutMs = this.#timeoutMs, signal } = checkedOptions(options);
    const message = build(method.input, request);
    const tries = new Tries(timeoutMs, this.#retries, signal);
    for (;;) {
      const attempt = this.#start(tries);
      try {
        const response = this.#transport.unary(method, attempt.signal, undefined, attempt.headers, message);
        return (await attempt.unlessAborted(response)).message;
      } catch (failure) {
        await tries.pauseOrThrow(failure);
      } finally {
        attempt.end();
      }
    }
  }

  /** Retried only until its first message, which would otherwise come twice. Leaving it cancels the RPC. */
  async *stream<I extends DescMessage, O extends DescMessage>(
    method: DescMethodStreaming<I, O>,
    requests: () => AsyncIterable<MessageInitShape<I>>,
    options: CallOptions = {},
  ): AsyncGenerator<MessageShape<O>, void> {
    const { timeoutMs = this.#streamTimeoutMs, signal } = checkedOptions(options);
    const tries = new Tries(timeoutMs, this.#retries, signal);
    for (;;) {
      const attempt = this.#start(tries);
      try {
        const opening = this.#transport.stream(method, attempt.signal, undefined, attempt.headers, requests());
        const response = await attempt.unlessAborted(opening);
        for await (const message of response.message) {
          tries.left = 0;
          attempt.timer.unref(); // The caller may never ask for another.
          yield message;
          attempt.timer.ref();
        }
        return;
      } catch (failure) {
        await tries.pauseOrThrow(failure);
      } finally {
        attempt.end();
      }
    }
  }

  close(): void {
    this.#session.abort();
  }

  /** One try of a call. Its deadline is ours and not Connect's, whose timer would hold the process for a dropped stream. */
  #start(tries: Tries) {
    tries.signal?.throwIfAborted();
    const [ended, timeLeft] = [new AbortController(), tries.timeLeft()];
    const timer = setTimeout(() => ended.abort(new ConnectError("no answer in time", Code.DeadlineExceeded)), timeLeft);
    const cancel = () => ended.abort(tries.signal?.reason);
    tries.signal?.addEventListener("abort", cancel);
    this.#running += 1;
    return {
      timer,
      signal: ended.signal,
      headers: { ...this.#headers, "grpc-timeout": `${timeLeft}m` },
      unlessAborted: <T>(work: Promise<T>) =>
        new Promise<T>((resolve, reject) => {
          ended.signal.addEventListener("abort", () => reject(ended.signal.reason));
          work.then(resolve, reject);
        }),
      end: () => {
        clearTimeout(timer);
        tries.signal?.removeEventListener("abort", cancel);
        ended.abort();
        // A connection that is still being made would hold the process, with no call left to use it.
        if (--this.#running === 0 && this.#session.state() === "connecting") this.#session.abort();
      },
    };
  }
}

/** The tries of one call. They share a deadline. */
class Tries {
  readonly #deadline: number;
  #pause = FIRST_PAUSE_MS;

  constructor(
    timeoutMs: number,
    public left: number,
    readonly signal?: AbortSignal,
  ) {
    this.#deadline = performance.now() + Math.min(timeoutMs, LONGEST_TIMEOUT_MS);
  }

  timeLeft(): number {
    return Math.max(1, Math.floor(this.#deadline - performance.now()));
  }

  async pauseOrThrow(failure: unknown): Promise<void> {
    this.signal?.throwIfAborted();
    const error = errorOf(failure);
    const pause = this.#pause * (0.8 + 0.4 * Math.random());
    if (!(error instanceof UnavailableError) || this.left <= 0 || pause >= this.timeLeft()) throw error;
    this.left -= 1;
    this.#pause = Math.min(2 * this.#pause, LONGEST_PAUSE_MS);
    await sleep(pause, undefined, { signal: this.signal });
  }
}

/**
 * A checked copy of a request. A write gets an id if it has none, so that it is stored once however often it is sent.
 * The id's prefix tells the server that only this call's retries will repeat it, so it need keep no payload.
 */
export function build<I extends DescMessage>(schema: I, request: MessageInitShape<I>): MessageShape<I> {
  checkNames(schema, request);
  const message = { ...create(schema, request) };
  if ("requestId" in message && !message.requestId) message.requestId = `auto:${randomUUID()}`;
  try {
    toBinary(schema, message);
  } catch (error) {
    throw invalid((error as Error).message);
  }
  return message;
}

/** Refuses anything but a plain object with those fields. An SDK's error has fields called `error` and `status` too. */
export function checkShape(given: unknown, required: string[], optional: string[]): void {
  const fields = typeof given === "object" && !(given instanceof Error) ? Object(given) : {};
  const known = [...required, ...optional];
  if (required.some((name) => fields[name] == null) || Object.keys(fields).some((name) => !known.includes(name))) {
    throw invalid(`give one object: { ${[...required, ...optional.map((name) => `${name}?`)].join(", ")} }`);
  }
}

function checkedOptions(options: CallOptions): CallOptions {
  if (typeof options !== "object" || !options) throw invalid("a call's last argument is { timeoutMs?, signal? }");
  return options;
}

/** Protobuf would drop a misspelt field in silence. */
function checkNames(schema: DescMessage, request: unknown): void {
  if (request === undefined || request === null) return;
  if (typeof request !== "object") throw invalid(`give ${schema.name} as an object`);
  for (const [name, value] of Object.entries(request)) {
    const field = schema.fields.find((one) => one.localName === name);
    if (!field && !name.startsWith("$")) {
      throw invalid(`${schema.name} has no field ${name}: use ${schema.fields.map((one) => one.localName).join(", ")}`);
    }
    if (field?.message) for (const part of [value].flat()) checkNames(field.message, part);
  }
}
