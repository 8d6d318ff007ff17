/** Fitting one call of a language model to its window, through the server. */

import type { Context } from "../contexts.js";
import { described } from "../failures.js";
import { WindowSource } from "../gen/handoff_service/v1/handoff_pb.js";
import { toJson } from "../providers.js";
import type { Conversation, Conversations } from "./conversations.js";
import { type Params, type Part, READ_TOOLS, toolDefinitions, withContext, withRedactedTools } from "./prompts.js";

const MOST_READ_ROUNDS = 8;
const BYTES_PER_TOKEN = 3; // Less than ordinary text takes as JSON. A denser request still gets its retry.
const SMALLEST_WINDOW = 2_048;
const UNBOUNDED_WINDOW = 1_000_000_000;

/** What the middleware knows of a model, and learns from one call for the next. */
export interface KnownModel {
  readonly name: string;
  readonly version: string;
  /** From the options, or from an overflow error. */
  window?: number;
  /** From the server's table of models. It is infinite for a model that is not there. */
  listedWindow?: number;
  /** The size of the smallest request that it has refused as too long. */
  refusedBytes: number;
  takesTools: boolean;
}

/**
 * One call. `params` is what to send next: the caller's own, until they must be cut or a secret must be hidden.
 * No method throws, unless `redact` is set.
 */
export class Fitting {
  params: Params;
  #conversation?: Conversation;
  #context?: Context;
  #retried = false;
  #readRounds = 0;

  constructor(
    readonly given: Params,
    readonly model: KnownModel,
    readonly conversations: Conversations,
    readonly log: (message: string) => void,
    readonly redact: boolean,
  ) {
    this.params = given;
  }

  async start(): Promise<void> {
    await this.#guarded(async () => {
      if (this.#plainlyFits() && !this.redact) return;
      const context = await this.#prepare();
      const { window, windowSource } = context.details.budget!;
      if (!this.model.window) this.model.listedWindow = windowSource === WindowSource.DEFAULT ? Infinity : window;
      if (!this.#plainlyFits()) this.#use(context);
      else if (this.redact || context.details.redaction) this.#use(await this.#uncut(context));
      else this.abandon();
    });
  }

  /** Whether `params` has changed so that the provider may take it. It changes once for an overflow. */
  async recover(error: unknown): Promise<boolean> {
    if (this.given.abortSignal?.aborted) return false;
    return this.#guarded(async () => {
      const { client } = this.conversations;
      const verdict = await client.classifyError({ error }, this.#options);
      if (verdict.switch) return false;
      if (!verdict.overflow) return this.#withdrawTools(error);
      if (this.#retried) return false;
      this.#retried = true;
      this.model.refusedBytes = Math.min(this.model.refusedBytes, bytesOf(this.params));
      const context = this.#context ?? (await this.#prepare());
      if (verdict.limit) this.model.window = Math.min(verdict.limit, this.model.window ?? Infinity);
      this.#use((await client.reportOverflow({ context, error }, this.#options))!);
      return true;
    });
  }

  /** Whether a part of the response is a call of a tool that the middleware added, which the caller must not see. */
  isRead(part: Part): boolean {
    return this.#addsTools && READ_TOOLS.includes(part.toolName);
  }

  /** Answers read calls, so that `params` holds their results. If that fails, it is the caller's own again. */
  async answer(calls: Part[]): Promise<void> {
    const answered = await this.#guarded(async () => {
      const { client } = this.conversations;
      const { threadId, target } = this.#context!.request;
      const sizing = {
        model: target!.model,
        format: target!.format,
        redact: this.redact,
        contextWindow: this.#context!.details.budget!.window,
      };
      const asked = calls.map((call) => ({
        id: call.toolCallId,
        type: "function",
        function: { name: call.toolName, arguments: call.input },
      }));
      const answers = asked.map((call) => client.answerToolCall({ threadId, target: sizing, call }, this.#options));
      const messages = [{ role: "assistant", tool_calls: asked }, ...(await Promise.all(answers))];
      await client.record({ threadId, messages }, this.#options);
      this.#readRounds += 1;
      this.#use(await this.#prepare());
      return true;
    });
    if (!answered) this.params = this.given;
  }

  /** Tells the server how large the provider found the request, which corrects its later estimates. */
  async accepted(usage: any): Promise<void> {
    const [context, inputTokens] = [this.#context, usage?.inputTokens?.total];
    if (context) await this.conversations.client.reportUsage({ context, inputTokens }, this.#options).catch(() => {});
  }

  end(): void {
    if (this.#conversation) this.conversations.release(this.#conversation);
    this.#conversation = undefined;
  }

  /** Ends the call, and deletes its thread. */
  abandon(): void {
    if (this.#conversation) void this.conversations.drop(this.#conversation);
    this.#conversation = this.#context = undefined;
  }

  get #addsTools(): boolean {
    return (this.params.tools?.length ?? 0) > (this.given.tools?.length ?? 0);
  }

  get #options() {
    return { signal: this.given.abortSignal };
  }

  /** Judged by size alone, so that most requests never reach the server. An unknown window holds all until it refuses. */
  #plainlyFits(): boolean {
    const { window, listedWindow, refusedBytes } = this.model;
    const tokens = (window ?? listedWindow ?? SMALLEST_WINDOW) - (this.given.maxOutputTokens ?? 0);
    return bytesOf(this.given) <= Math.min(tokens * BYTES_PER_TOKEN, refusedBytes / 2);
  }

  /** A prompt that plainly fits is only redacted, even for a model whose window the server has to guess. */
  async #uncut(context: Context): Promise<Context> {
    return context.details.layer ? this.#prepare(UNBOUNDED_WINDOW) : context;
  }

  async #prepare(contextWindow = this.model.window): Promise<Context> {
    const { given, model } = this;
    this.#conversation ??= await this.conversations.take(given.prompt, this.#options);
    const definitions = toolDefinitions(given);
    const mayCall = !["none", "tool"].includes(given.toolChoice?.type ?? "") && given.responseFormat?.type !== "json";
    const nameTaken = given.tools?.some((tool) => READ_TOOLS.includes(tool.name));
    const target = {
      model: model.name,
      format: "openai-chat",
      contextWindow,
      redact: this.redact,
      maxOutputTokens: given.maxOutputTokens,
      toolDefinitionsJson: definitions.length ? toJson(definitions) : "",
      includeReadTools: model.takesTools && mayCall && !nameTaken && this.#readRounds < MOST_READ_ROUNDS,
    };
    return this.conversations.client.prepareContext({ threadId: this.#conversation.threadId, target }, this.#options);
  }

  #use(context: Context): void {
    const { layer, budget, omitted, shortened, redaction } = context.details;
    this.#context = context;
    if (this.params === this.given && !layer && !redaction?.count) return;
    const isUncut = !layer && redaction?.count && !this.#readRounds; // so it has nothing to read back
    this.params = withContext(this.given, { ...context.payload, ...(isUncut && { tools: [] }) }, this.model.version);
    if (redaction?.count) {
      this.params = withRedactedTools(this.params, context.payload);
      this.log(`handoff: hid ${redaction.count} secrets (${redaction.kinds.join(", ")})`);
      if (!layer) return;
    }
    const count = omitted.reduce((sum, range) => sum + range.itemCount, 0);
    const spans = omitted.map(({ first, last }) => (first === last ? `#${first}` : `#${first}-#${last}`));
    this.log(
      `handoff: fitted the prompt to the ${budget!.window}-token window of ${this.model.name}: ` +
        `omitted ${count} items (${spans.join(", ") || "none"}) and shortened ${shortened.length}`,
    );
  }

  /** A model that takes no tools refuses the request because of those that the middleware added. */
  async #withdrawTools(error: unknown): Promise<boolean> {
    const ours = this.#addsTools && !this.given.tools?.length;
    if (!ours || !/\btool|function.?call/i.test(described(error).message)) return false;
    this.model.takesTools = false;
    this.#use(await this.#prepare());
    return true;
  }

  async #guarded(work: () => Promise<boolean | void>): Promise<boolean> {
    try {
      return Boolean(await work());
    } catch (error) {
      this.abandon();
      if (this.redact) throw error;
      if (!this.given.abortSignal?.aborted) this.log(`handoff: warning: the prompt could not be fitted: ${error}`);
      return false;
    }
  }
}

function bytesOf({ prompt, tools }: Params): number {
  return Buffer.byteLength(toJson([prompt, tools]));
}
