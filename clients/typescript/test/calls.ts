import assert from "node:assert/strict";
import { execFile } from "node:child_process";
import { mkdtempSync, readdirSync, readFileSync, writeFileSync } from "node:fs";
import { join } from "node:path";
import { test } from "node:test";
import { promisify } from "node:util";
import { HandoffError, NotFoundError } from "handoff-client";
import { ItemKind } from "handoff-client/v1/model_pb";
import { AppendRequestSchema } from "handoff-client/v1/threads_pb";
import { endpoint } from "../dist/endpoint.js";
import { build } from "../dist/wire.js";
import { all, assistant, client, createClient, given, target, texts, threadOf, user } from "./support.js";

const large = Array.from({ length: 8_500 }, (_, n) => `line ${n} é ${"=".repeat(500)}\n`).join("");
const lossy = () => createClient({ server: given.lossy.pop() });
const folder = () => mkdtempSync(join(given.folder, "files-"));

test("every RPC has a call", () => {
  assert.ok(given.rpcs.includes("PrepareHandoff"));
  const missing = given.rpcs.filter((name) => !(name[0].toLowerCase() + name.slice(1) in client));
  assert.deepEqual(missing, ["AppendStream"]); // `append` makes it
});

test("a list is an iterator over every page", async () => {
  const said = ["a", "b", "c", "d", "e"];
  assert.deepEqual(await texts(await threadOf(...said.map(user))), said);
});

test("an error has a class, a reason and its values", async () => {
  const error = await client.getThread({ threadId: "nowhère" }).catch((thrown) => thrown);
  assert.ok(error instanceof NotFoundError && error instanceof HandoffError);
  assert.deepEqual([error.reason, error.metadata], ["THREAD_NOT_FOUND", { thread_id: "nowhère" }]);
  await assert.rejects(client.createThread({ threadId: await threadOf() }), { name: "StateError" });
  await assert.rejects(all(client.listThreads({ pageSize: -1 })), { name: "InvalidRequestError" });
  const userText = large; // gRPC itself refuses this, with no reason of the service's
  await assert.rejects(client.prepareHandoff({ threadId: "t", userText }), { name: "LimitError" });
});

test("a misspelt field or an impossible value is refused", async () => {
  const threadId = await threadOf(user("hello"));
  // @ts-expect-error
  await assert.rejects(client.prepareHandoff({ threadId, target, user_text: "hi" }), /no field user_text.*userText/);
  // @ts-expect-error
  await assert.rejects(client.append({ threadId, items: [{ txt: "hi" }] }), /Item has no field txt/);
  await assert.rejects(client.threadRead({ threadId, limit: 2 ** 40 }), { name: "InvalidRequestError" });
  assert.throws(() => createClient({ server: "https://127.0.0.1:1" }), /HOST:PORT/);
  assert.throws(() => createClient({ key: "a\r\nb: c" }), /copy it again/);
});

test("a write whose answer is lost is stored once", async () => {
  const threadId = await threadOf();
  await lossy().record({ threadId, messages: [user("once")] });
  assert.deepEqual(await texts(threadId), ["once"]);
});

test("an id that the client makes up says so", () => {
  assert.match(build(AppendRequestSchema, {}).requestId, /^auto:./);
  assert.equal(build(AppendRequestSchema, { requestId: "mine" }).requestId, "mine");
});

test("a program that closes nothing ends, and not before its calls do", async () => {
  const threadId = await threadOf(user(large.slice(0, 2_500_000)));
  const program = `
    import { createClient } from "handoff-client";
    import { HandoffService } from "handoff-client/v1/service_pb";
    import { Wire } from "./dist/wire.js";
    const [server, silent, threadId] = process.argv.slice(1);
    await createClient({ server, key: "wrong" }).importLog({ source: Buffer.alloc(5_000_000) }).catch(() => {});
    await createClient({ server: silent, timeoutMs: 200 }).getThread({ threadId }).catch(() => {});
    const wire = new Wire({ server });
    await wire.stream(HandoffService.method.exportThread, async function* () { yield { threadId }; }).next();
    console.log((await createClient({ server }).getThread({ threadId })).thread.threadId);`;
  const command = ["--input-type=module", "-e", program, given.server, given.silent, threadId];
  assert.equal((await promisify(execFile)(process.execPath, command, { timeout: 120_000 })).stdout.trim(), threadId);
});

test("a search takes its options", async () => {
  const threadId = await threadOf(user("the old port"), user("port, old"), user("the old port again"));
  const { items } = await client.threadSearch({ threadId, query: "old port", exact: true, newestFirst: true });
  assert.deepEqual(
    items.map((hit) => [hit.position, ...hit.matched]),
    [
      [3, "old", "port"],
      [1, "old", "port"],
    ],
  );
});

test("no server", async () => {
  const call = createClient({ server: given.closed, retries: 1 }).getThread({ threadId: "t" });
  await assert.rejects(call, { name: "UnavailableError", reason: "SERVER_UNAVAILABLE" });
});

test("a silent server meets the deadline, or the caller's signal", async () => {
  const [silent, threadId, files] = [
    createClient({ server: given.silent, timeoutMs: 300 }),
    await threadOf(),
    folder(),
  ];
  await assert.rejects(silent.getThread({ threadId }), { name: "DeadlineError", reason: "DEADLINE_EXCEEDED" });
  const path = join(files, "out.json");
  await assert.rejects(silent.exportThread({ threadId, path }, { timeoutMs: 300 }), { name: "DeadlineError" });
  await assert.rejects(silent.exportThread({ threadId, path }, { signal: AbortSignal.timeout(100) }), /abort/i);
  assert.deepEqual(readdirSync(files), []);
  silent.close();
});

test("an item over the message size goes in once, and comes back whole", async () => {
  const threadId = await threadOf();
  await lossy().append({ threadId, items: [{ kind: ItemKind.USER_MESSAGE, text: large }] });
  assert.ok((await texts(threadId)).join() === large);
});

test("a log is streamed in and out", async () => {
  const [files, shares, long] = [folder(), [] as number[], large.slice(0, 1_200_000)];
  writeFileSync(join(files, "log.json"), JSON.stringify([user("from Node"), assistant(long)]));
  const { threadId } = await lossy().importLog({ source: join(files, "log.json"), onProgress: (n) => shares.push(n) });
  assert.equal(shares.at(-1), 1);
  assert.ok((await client.readItem({ threadId, itemId: "#2" })) === long);

  await client.exportThread({ threadId, path: join(files, "out.md") });
  assert.match(readFileSync(join(files, "out.md"), "utf8"), /^#/);
  await client.exportThread({ threadId, path: join(files, "out.json") });
  assert.equal((await client.eraseItem({ threadId, itemId: "#1" })).erased[0]?.position, 1);
  assert.equal((await texts(threadId))[0], "[erased]");
  await client.deleteThread({ threadId });
  const restored = await client.importLog({ source: readFileSync(join(files, "out.json")) });
  assert.equal((await texts(restored.threadId))[0], "from Node");
});

test("logs that cannot be imported", async () => {
  await assert.rejects(client.importLog({ source: join(folder(), "absent") }), { code: "ENOENT" });
  await assert.rejects(client.importLog({ source: folder() }), /regular file/);
  await assert.rejects(client.importLog({ source: new Uint8Array() }), { reason: "UNREADABLE_LOG" });
  await assert.rejects(client.importLog({ source: Buffer.alloc(40_000_000, " ") }), { reason: "LIMIT_EXCEEDED" });
});

test("TLS with a key, and a Unix socket", async () => {
  assert.ok((await createClient(given.guarded).createThread({})).threadId);
  assert.ok((await createClient({ server: given.socket }).createThread({})).threadId);
  await assert.rejects(createClient({ ...given.guarded, key: "" }).createThread({}), { name: "AccessError" });
  for (const tls of [false, true]) {
    await assert.rejects(createClient({ ...given.guarded, tls, retries: 0 }).createThread({}), /SERVER_UNAVAILABLE/);
  }
});

test("TLS is on for any other machine", () => {
  const encrypted = (server: string, tls?: boolean) => endpoint(server, tls).baseUrl.startsWith("https:");
  assert.ok(!["127.0.0.1:1", "[::1]:1", "LOCALHOST:1", "unix:h"].some((server) => encrypted(server)));
  assert.ok(["192.0.2.1:1", "localhost.example:1", "127.0.0.1.example:1"].every((server) => encrypted(server)));
  assert.ok(!encrypted("a.example:1", false));
  const settings = ["true", "1", "YES", " on ", "0", "no", ""].map((value) => {
    process.env.HANDOFF_INSECURE = value;
    return encrypted("a.example:1");
  });
  assert.deepEqual(settings, [false, false, false, false, true, true, true]);
});

test("handoffs are looked up", async () => {
  const threadId = await threadOf(user("one"), assistant("two"));
  const { handoffId } = (await client.prepareHandoff({ threadId, target })).details;
  const found = await client.getHandoff({ threadId, handoffId });
  assert.equal(found.model, target.model);
  assert.deepEqual(await all(client.listHandoffs({ threadId })), [found]);
});

test("a read token opens its thread alone", async () => {
  const [threadId, other] = [await threadOf(user("hello")), await threadOf(user("other"))];
  const { readToken } = (await client.prepareHandoff({ threadId, target, readTokenSeconds: 600 })).details;
  const reader = createClient({ server: given.server, key: readToken });
  assert.equal(await reader.readItem({ threadId, itemId: "#1" }), "hello");
  await assert.rejects(reader.readItem({ threadId: other, itemId: "#1" }), { name: "AccessError" });
  const source = Buffer.alloc(5_000_000, " ");
  await assert.rejects(createClient({ server: given.server, key: "wrong" }).importLog({ source }), {
    reason: "UNAUTHENTICATED",
  });
});
