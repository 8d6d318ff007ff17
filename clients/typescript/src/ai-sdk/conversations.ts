/** The threads that hold the AI SDK's prompts on the server. A prompt has no id, so it is known by its messages. */

import { createHash } from "node:crypto";
import type { Client } from "../client.js";
import { toJson } from "../providers.js";
import type { CallOptions } from "../wire.js";
import type { Message } from "./prompts.js";

const IDLE_MS = 30 * 60_000;
const MOST_IDLE = 100;

/** A thread that one call has to itself. `digest` is of the caller's messages that it holds. */
export interface Conversation {
  readonly threadId: string;
  readonly timer: NodeJS.Timeout;
  digest: string;
}

const unclosed = new Set<Conversations>();
process.on("beforeExit", () => unclosed.forEach((one) => void one.close()));

/**
 * Gives each call a thread of its own. A later prompt that begins with the same messages takes the thread over, so only
 * its new messages are sent, and its requests keep their prefix. An unused thread is deleted, at the latest at exit.
 */
export class Conversations {
  readonly #all = new Set<Conversation>();
  readonly #idle = new Map<string, Conversation>();

  constructor(
    readonly client: Client,
    readonly project: string,
  ) {}

  async take(prompt: readonly Message[], options: CallOptions): Promise<Conversation> {
    const digests = digestsOf(prompt);
    let held = digests.length;
    while (held && !this.#idle.has(digests[held - 1])) held -= 1;
    const conversation = this.#idle.get(digests[held - 1]) ?? (await this.#create(options));
    this.#idle.delete(conversation.digest);
    conversation.timer.refresh();
    try {
      const messages = prompt.slice(held);
      if (messages.length) await this.client.record({ threadId: conversation.threadId, messages }, options);
    } catch (error) {
      void this.drop(conversation);
      throw error;
    }
    conversation.digest = digests.at(-1)!;
    return conversation;
  }

  release(conversation: Conversation): void {
    if (!this.#all.has(conversation)) return;
    if (this.#idle.has(conversation.digest)) return void this.drop(conversation);
    conversation.timer.refresh();
    this.#idle.set(conversation.digest, conversation);
    if (this.#idle.size > MOST_IDLE) void this.drop(this.#idle.values().next().value!);
  }

  /** Never fails: a thread that cannot be deleted stays in the project, where an operator can find it. */
  async drop(conversation: Conversation): Promise<void> {
    if (!this.#all.delete(conversation)) return;
    if (!this.#all.size) unclosed.delete(this);
    if (this.#idle.get(conversation.digest) === conversation) this.#idle.delete(conversation.digest);
    clearTimeout(conversation.timer);
    await this.client.deleteThread({ threadId: conversation.threadId }, { timeoutMs: 5_000 }).catch(() => {});
  }

  async close(): Promise<void> {
    await Promise.all([...this.#all].map((conversation) => this.drop(conversation)));
  }

  async #create(options: CallOptions): Promise<Conversation> {
    const { threadId } = await this.client.createThread({ project: this.project }, options);
    const timer = setTimeout(() => this.drop(conversation), IDLE_MS).unref();
    const conversation: Conversation = { threadId, timer, digest: "" };
    this.#all.add(conversation);
    unclosed.add(this);
    return conversation;
  }
}

/** A digest of each prefix. Providers' options are left out, since a cache mark moves from turn to turn. */
function digestsOf(prompt: readonly Message[]): string[] {
  const hash = createHash("sha256");
  return prompt.map(({ role, content }) => {
    const parts = Array.isArray(content) ? content.map((part) => ({ ...part, providerOptions: undefined })) : content;
    return hash
      .update(toJson([role, parts]))
      .copy()
      .digest("base64");
  });
}
