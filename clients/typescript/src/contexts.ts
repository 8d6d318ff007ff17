/** The next request of a conversation that outgrows its window, and what the caller reports about it. */

import type { MessageInitShape } from "@bufbuild/protobuf";
import { described } from "./failures.js";
import * as pb from "./gen/handoff_service/v1/context_pb.js";
import { HandoffService } from "./gen/handoff_service/v1/service_pb.js";
import { toJson } from "./providers.js";
import { rpcs } from "./rpcs.js";
import { invalid } from "./status.js";
import { build, type CallOptions, checkShape, type Wire } from "./wire.js";

/** A conversation's next request. */
export interface Context {
  /** The part of the target's request body that carries the conversation. It is `any`, to spread into an SDK's call. */
  readonly payload: any;
  /** The server's response: the layer, the budget, what was omitted, and warnings. */
  readonly details: pb.PrepareContextResponse;
  /** What was asked, which `planContinuation` and `createCheckpoint` take as their `request`. */
  readonly request: pb.PrepareContextRequest;
}

export function contextCalls(wire: Wire) {
  const plain = rpcs(wire, HandoffService);
  return {
    /** The next request, at the lowest layer that fits. */
    async prepareContext(
      fields: MessageInitShape<typeof pb.PrepareContextRequestSchema>,
      options?: CallOptions,
    ): Promise<Context> {
      const request = build(pb.PrepareContextRequestSchema, fields);
      return decoded(request, await plain.prepareContext(request, options));
    },

    /** Say that the provider took `context`. `usage` is the SDK's usage object, or its whole response. */
    async reportUsage(
      report: { context: Context; usage?: unknown; inputTokens?: number },
      options?: CallOptions,
    ): Promise<pb.ReportUsageResponse> {
      checkShape(report, ["context"], ["usage", "inputTokens"]);
      const { context, usage, ...rest } = report;
      const { threadId, contextId } = checked(context).details;
      return plain.reportUsage({ ...rest, threadId, contextId, usageJson: usage ? toJson(usage) : "" }, options);
    },

    /** A smaller request to send in place of `context`, or undefined if the provider's `error` is not an overflow. */
    async reportOverflow(
      report: { context: Context; error: unknown; status?: number; requestId?: string },
      options?: CallOptions,
    ): Promise<Context | undefined> {
      checkShape(report, ["context", "error"], ["status", "requestId"]);
      const { context, error, status, ...rest } = report;
      const { request, details } = checked(context);
      const fields = { ...rest, request, contextId: details.contextId, ...described(error, status) };
      const smaller = (await plain.reportOverflow(fields, options)).context;
      return smaller && decoded(request, smaller);
    },
  };
}

function checked(context: Context): Context {
  if (!context.details || !context.request) throw invalid("give context as prepareContext returned it");
  return context;
}

function decoded(request: pb.PrepareContextRequest, details: pb.PrepareContextResponse): Context {
  return { payload: JSON.parse(details.payload), details, request };
}
