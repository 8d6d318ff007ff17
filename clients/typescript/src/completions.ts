/** One reply from the first target that can give it: context, overflow, switch, usage and record in one call. */

import type { MessageInitShape } from "@bufbuild/protobuf";
import { type Context, contextCalls } from "./contexts.js";
import { HandoffError, InvalidRequestError } from "./errors.js";
import type { PrepareContextRequestSchema } from "./gen/handoff_service/v1/context_pb.js";
import type { TargetSchema } from "./gen/handoff_service/v1/handoff_pb.js";
import { ItemKind } from "./gen/handoff_service/v1/model_pb.js";
import { handoffCalls } from "./handoffs.js";
import { toJson } from "./providers.js";
import { invalid } from "./status.js";
import { threadCalls } from "./threads.js";
import type { CallOptions, Wire } from "./wire.js";

const DOES_NOT_FIT = ["CONTEXT_TOO_LARGE", "OVERFLOW_REPEATED"];

type Target = MessageInitShape<typeof TargetSchema>;
type Request = MessageInitShape<typeof PrepareContextRequestSchema>;

/** A target that was passed over, its error, and the wait that its provider stated, if any. */
export interface Skipped<T> {
  readonly target: T;
  readonly error: unknown;
  readonly retryAfterSeconds?: number;
}

/** What `complete` returns: what `send` returned, for which target and context, and the targets tried before. */
export interface Completion<R, T = Target> {
  readonly response: R;
  readonly target: T;
  readonly context: Context;
  readonly skipped: readonly Skipped<T>[];
}

export function completionCalls(wire: Wire) {
  const calls = { ...threadCalls(wire), ...handoffCalls(wire), ...contextCalls(wire) };

  /** The context that the target took and its response, or why to go on to the next. */
  async function ask<R>(request: Request, send: (payload: any) => R | Promise<R>, options?: CallOptions) {
    let error: unknown;
    try {
      let context: Context | undefined = await calls.prepareContext(request, options);
      // The server refuses to cut twice for one request.
      while (context) {
        try {
          return { context, response: await send(context.payload) };
        } catch (thrown) {
          error = thrown;
        }
        const verdict = await calls.classifyError({ error }, options);
        if (verdict.switch) return { error, retryAfterSeconds: verdict.retryAfterSeconds };
        context = await calls.reportOverflow({ context, error }, options);
      }
    } catch (ours) {
      if (!(ours instanceof HandoffError && DOES_NOT_FIT.includes(ours.reason))) throw ours;
      return { error: error ?? ours };
    }
    throw error;
  }

  async function store(context: Context, response: unknown, options?: CallOptions) {
    if (response == null) throw invalid("send returned nothing: return the provider's response");
    const { threadId, userText, attachments } = context.request;
    const isText = typeof response === "string";
    const items = [
      ...(userText || attachments.length ? [{ kind: ItemKind.USER_MESSAGE, text: userText, attachments }] : []),
      ...(isText ? [{ kind: ItemKind.ASSISTANT_MESSAGE, text: response }] : []),
    ];
    await calls.append({ threadId, items, responseJson: isText ? "" : toJson(response) }, options);
    await calls.reportUsage({ context, usage: isText ? undefined : response }, options).catch((error) => {
      if (!(error instanceof InvalidRequestError)) throw error;
      return calls.reportUsage({ context }, options); // It has no usable count, and the success still counts.
    });
  }

  return {
    /**
     * Get the thread's next reply from the first of `targets` that gives one, and store it.
     *
     * `send` calls the provider, and returns its SDK's final response or the reply's text. After an overflow it is
     * called once more with less. A target that is unavailable or too small gives way to the next. Any other error is
     * thrown at once, as is the last target's. `userText` is stored with the reply, and not without one.
     */
    async complete<R, T extends Target>(
      request: Omit<Request, "target" | "$typeName"> & { targets: readonly T[] },
      send: (target: T, payload: any) => R | Promise<R>,
      options?: CallOptions,
    ): Promise<Completion<R, T>> {
      if (!Array.isArray(request?.targets) || !request.targets.length || typeof send !== "function") {
        throw invalid("give { threadId, targets } with one or more targets, and a function send(target, payload)");
      }
      const { targets, ...fields } = request;
      const skipped: Skipped<T>[] = [];
      for (const target of targets) {
        const outcome = await ask({ ...fields, target } as Request, (payload) => send(target, payload), options);
        if (!outcome.context) {
          skipped.push({ target, error: outcome.error, retryAfterSeconds: outcome.retryAfterSeconds });
          continue;
        }
        const { context, response } = outcome;
        // An abort must not lose a reply that has come.
        await store(context, response, { timeoutMs: options?.timeoutMs }).catch((error) => {
          throw Object.assign(error, { response });
        });
        return { response, target, context, skipped };
      }
      throw skipped.at(-1)!.error;
    },
  };
}
