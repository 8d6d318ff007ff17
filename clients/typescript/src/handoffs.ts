/** Preparing and delivering a handoff, and answering the model that received it. */

import type { MessageInitShape } from "@bufbuild/protobuf";
import { HandoffError } from "./errors.js";
import { described, isRefusal } from "./failures.js";
import * as pb from "./gen/handoff_service/v1/handoff_pb.js";
import { HandoffService } from "./gen/handoff_service/v1/service_pb.js";
import { toolCall } from "./providers.js";
import { rpcs } from "./rpcs.js";
import { invalid } from "./status.js";
import { type CallOptions, checkShape, type Wire } from "./wire.js";

const CURED_BY_A_FRESH_THREAD = ["NATIVE_THREAD_FULL", "DELIVERY_UNCERTAIN"];

type Request = MessageInitShape<typeof pb.PrepareHandoffRequestSchema>;

/** A prepared handoff. Inside `handOff`, set the last three fields to say what became of it. */
export interface Handoff {
  /** The part of the target's request body that carries the conversation. It is `any`, to spread into an SDK's call. */
  readonly payload: any;
  /** The history alone, with `includeHistory`. */
  readonly history: any;
  /** It is for a new native thread: drop the old one before sending. */
  readonly fresh: boolean;
  /** The server's response: the id, the budget, what was selected and omitted, and warnings. */
  readonly details: pb.PrepareHandoffResponse;
  /** The native thread's own id. Reported usage counts only for a native thread that has one. */
  nativeId?: string;
  /** `history` was put into the native thread, in place of sending `payload`. */
  injected?: boolean;
  /** The target surely did not take it, although no error with an HTTP status says so. */
  refused?: boolean;
}

export interface ToolUse {
  threadId: string;
  target: MessageInitShape<typeof pb.TargetSchema>;
  /** The SDK's own call object. */
  call: unknown;
  wholeProject?: boolean;
}

export function handoffCalls(wire: Wire) {
  const plain = rpcs(wire, HandoffService);

  /** Prepare only. Follow it with `recordDelivery`, or use `handOff` for both. */
  async function prepareHandoff(request: Request, options?: CallOptions): Promise<Handoff> {
    const details = await plain.prepareHandoff(request, options);
    const history = details.history ? JSON.parse(details.history) : undefined;
    return { payload: JSON.parse(details.payload), history, fresh: Boolean(request.replaceNativeThread), details };
  }

  function move({ details, injected, nativeId }: Handoff, state: pb.DeliveryState, options?: CallOptions) {
    const mode = injected ? pb.DeliveryMode.INJECTED : pb.DeliveryMode.INLINE;
    const { threadId, handoffId } = details;
    return plain.recordDelivery({ threadId, handoffId, state, mode, nativeId }, options);
  }

  return {
    prepareHandoff,

    /**
     * Prepare a handoff for `send`, record what became of it, and return what `send` returns.
     *
     * It is delivered if `send` ends well, and failed if the provider refused it. After any other error it stays
     * pending, because the target may have it. With `allowFresh`, a native thread that is full or in doubt is replaced.
     */
    async handOff<T>(
      { allowFresh, ...request }: Request & { allowFresh?: boolean },
      send: (handoff: Handoff) => T | Promise<T>,
      options?: CallOptions,
    ): Promise<T> {
      if (typeof send !== "function") throw invalid("give a function that sends the handoff, after the request");
      const handoff = await prepareHandoff(request, options).catch((error) => {
        const curable = error instanceof HandoffError && CURED_BY_A_FRESH_THREAD.includes(error.reason);
        if (!(allowFresh && request.target?.providerThreadId && curable)) throw error;
        return prepareHandoff(
          { ...request, requestId: "", replaceNativeThread: true, nativeEstimate: undefined },
          options,
        );
      });
      await move(handoff, pb.DeliveryState.PENDING, options);
      const settling = { timeoutMs: options?.timeoutMs }; // an abort must not lose an outcome that is known
      let result: T;
      try {
        result = await send(handoff);
      } catch (error) {
        if (handoff.refused || isRefusal(error)) {
          await move(handoff, pb.DeliveryState.FAILED, settling).catch((unrecorded) =>
            process.emitWarning(`Handoff ${handoff.details.handoffId} could not be marked as failed: ${unrecorded}`),
          );
        }
        throw error;
      }
      await move(handoff, handoff.refused ? pb.DeliveryState.FAILED : pb.DeliveryState.DELIVERED, settling);
      return result;
    },

    /** Run a model's `thread_read` or `thread_search`. Returns the message to send back. */
    async answerToolCall({ call, ...rest }: ToolUse, options?: CallOptions): Promise<any> {
      if (!rest.target?.format) throw invalid("give target.format, which shapes the answer");
      return JSON.parse((await plain.answerToolCall({ ...rest, call: toolCall(call) }, options)).message);
    },

    /** Whether an SDK's error, or its text, calls for a smaller request (`overflow`) or a `switch`. */
    async classifyError(request: { error: unknown; status?: number }, options?: CallOptions) {
      checkShape(request, ["error"], ["status"]);
      return plain.classifyError(described(request.error, request.status), options);
    },
  };
}
