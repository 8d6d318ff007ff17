/** A client for the Handoff service. Every message type and enum is under `handoff-client/v1/`. */

export { type Client, createClient } from "./client.js";
export type { Completion } from "./completions.js";
export type { Context } from "./contexts.js";
export * from "./errors.js";
export type { Handoff } from "./handoffs.js";
export type { CallOptions, ClientOptions } from "./wire.js";
