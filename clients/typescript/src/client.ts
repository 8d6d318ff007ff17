/** Every call that the client offers. */

import { completionCalls } from "./completions.js";
import { contextCalls } from "./contexts.js";
import { KnowledgeService } from "./gen/handoff_service/v1/knowledge_pb.js";
import { HandoffService } from "./gen/handoff_service/v1/service_pb.js";
import { SummaryService } from "./gen/handoff_service/v1/summaries_pb.js";
import { handoffCalls } from "./handoffs.js";
import { rpcs, unwrapped } from "./rpcs.js";
import { threadCalls } from "./threads.js";
import { type ClientOptions, Wire } from "./wire.js";

export type Client = ReturnType<typeof createClient>;

export function createClient(options: ClientOptions = {}) {
  const wire = new Wire(options);
  const plain = { ...rpcs(wire, HandoffService), ...rpcs(wire, SummaryService), ...rpcs(wire, KnowledgeService) };
  return {
    ...plain,
    ...threadCalls(wire),
    ...handoffCalls(wire),
    ...contextCalls(wire),
    ...completionCalls(wire),
    createThread: unwrapped(plain.createThread, "thread"),
    forkThread: unwrapped(plain.forkThread, "thread"),
    getHandoff: unwrapped(plain.getHandoff, "handoff"),
    saveCheckpoint: unwrapped(plain.saveCheckpoint, "checkpoint"),
    addEntry: unwrapped(plain.addEntry, "entry"),
    updateEntry: unwrapped(plain.updateEntry, "entry"),
    proposeEntry: unwrapped(plain.proposeEntry, "entry"),
    /** Drop the connection, and any call on it. Only a call that is being awaited keeps the process alive. */
    close: () => wire.close(),
  };
}
