import assert from "node:assert/strict";
import { execFile } from "node:child_process";
import { randomUUID } from "node:crypto";
import { test } from "node:test";
import { promisify } from "node:util";
import { generateText, jsonSchema, type ModelMessage, stepCountIs, streamText, tool, wrapLanguageModel } from "ai";
import { handoffMiddleware, type MiddlewareOptions } from "handoff-client/ai-sdk";
import { events, LIMIT, modelThat, refusal, tokensOf } from "./provider.js";
import { all, client, createClient, given } from "./support.js";

const PIXEL = "iVBORw0KGgoAAAANSUhEUgAAAAEAAAABCAYAAAAfFcSJAAAADUlEQVR42mNkYPhfDwAChwGA60e6kgAAAABJRU5ErkJggg==";
const tools = { run: tool({ inputSchema: jsonSchema({ type: "object" }), execute: async () => "ran" }) };

/** About 2,000 tokens a turn. The secret is in the middle of an early result. */
function conversation(turns: number, secret = "7391"): ModelMessage[] {
  const log = (n: number) => `step ${n} compiled one more module without a warning\n`.repeat(80);
  const messages = Array.from({ length: turns }, (_, n): ModelMessage[] => {
    const call = { toolCallId: `t${n}`, toolName: "run" };
    const value = `${log(n)}${n === 3 ? `vault code ${secret}\n` : ""}${log(n)}`;
    return [
      { role: "user", content: `Do step ${n}.` },
      { role: "assistant", content: [{ type: "tool-call", ...call, input: { n } }] },
      { role: "tool", content: [{ type: "tool-result", ...call, output: { type: "text", value } }] },
      { role: "assistant", content: `Step ${n} is done.` },
    ];
  });
  return [...messages.flat(), { role: "user", content: "What is the secret?" }];
}

/** Searches if it can, and answers from the result. */
function searching(body: any): string | Record<string, object> {
  const found = /vault code (\d+)/.exec(body.messages.at(-1).content);
  const canSearch = body.tools?.some((one: any) => one.function.name === "thread_search");
  return found?.[1] ?? (canSearch ? { thread_search: { query: "vault code" } } : "unknown");
}

function fitted(model: any, options: MiddlewareOptions = {}) {
  const [logged, project] = [[] as string[], randomUUID()];
  const middleware = handoffMiddleware({ client, project, log: (line) => logged.push(line), ...options });
  const threads = async () => (await all(client.listThreads({ project }))).length;
  return { model: wrapLanguageModel({ model, middleware }), logged, threads, close: middleware.close };
}

async function ask(streaming: boolean, model: any, messages: ModelMessage[], more = {}) {
  const request = { model, system: "Be brief.", messages, tools, maxRetries: 0, stopWhen: stepCountIs(3), ...more };
  if (!streaming) return generateText(request);
  const result = streamText({ ...request, onError: () => {} });
  for await (const part of result.fullStream) if (part.type === "error") throw part.error;
  return { text: await result.text, steps: await result.steps, usage: await result.usage };
}

test("a fallback to a small window fails without the middleware, and reads back with it", async () => {
  const messages = conversation(50);
  const before = structuredClone(messages);
  for (const streaming of [false, true]) {
    const [first, second] = [modelThat(() => refusal(429, "Slow down.")), modelThat(searching)];
    const fallingBack = (model: any) =>
      ask(streaming, first.model, messages).catch(async (error) => {
        assert.ok((await client.classifyError({ error })).switch);
        return ask(streaming, model, messages);
      });
    await assert.rejects(fallingBack(second.model), /maximum context length/);
    assert.ok(tokensOf(second.requests.pop()) > 100_000);

    const small = fitted(second.model);
    const { text, steps, usage } = await fallingBack(small.model);
    assert.deepEqual([text, steps.length, steps[0].toolCalls, usage.outputTokens], ["7391", 1, [], 10]);
    assert.deepEqual(
      second.requests.map((body) => tokensOf(body) > LIMIT),
      [true, false, false],
    );
    assert.deepEqual(second.requests[1].messages[0], { role: "system", content: "Be brief." });
    assert.match(small.logged[0], /16000-token window of small: omitted \d+ items \(#/);
    await small.close();
    assert.equal(await small.threads(), 0);
  }
  assert.deepEqual(messages, before);
});

test("a prompt that fits is untouched, and with a known window never reaches the server", async () => {
  const { model, requests } = modelThat(() => "ok");
  const closed = createClient({ server: given.closed, retries: 0 });
  for (const options of [{}, { contextWindow: LIMIT, client: closed }]) {
    const small = fitted(model, options);
    await ask(false, model, conversation(5));
    await ask(false, small.model, conversation(5));
    assert.deepEqual(requests.pop(), requests.pop());
    assert.deepEqual(small.logged, []);
  }
});

test("the window of a model that the server lists needs no refusal", async () => {
  const { model, requests } = modelThat(() => "ok", "gpt-4");
  await ask(false, fitted(model).model, conversation(10));
  assert.deepEqual(
    requests.map((body) => tokensOf(body) < 8_192),
    [true],
  );
});

test("the caller's tools still run, and a conversation keeps its thread and prefix", async () => {
  for (const streaming of [false, true]) {
    const both = { run: {}, thread_read: { item_id: "#1" } };
    const { model, requests } = modelThat((body) => (body.messages.at(-1).content === "ran" ? "done" : both));
    const small = fitted(model, { contextWindow: LIMIT });
    const { text, steps } = await ask(streaming, small.model, conversation(10));
    assert.deepEqual(
      [text, steps[0].toolCalls.map((call) => call.toolName), await small.threads()],
      ["done", ["run"], 1],
    );
    assert.deepEqual(requests[1].messages.slice(0, -2), requests[0].messages);
  }
});

test("the new turn's image is sent", async () => {
  const { model, requests } = modelThat(() => "ok");
  const picture: ModelMessage = { role: "user", content: [{ type: "image", image: Buffer.from(PIXEL, "base64") }] };
  await ask(false, fitted(model, { contextWindow: LIMIT }).model, [...conversation(10), picture]);
  assert.ok(JSON.stringify(requests[0].messages.at(-1)).includes(`data:image/png;base64,${PIXEL}`));
});

test("concurrent conversations that begin alike stay apart", async () => {
  const small = fitted(modelThat(searching).model, { contextWindow: LIMIT });
  const secrets = ["1", "2", "1"];
  const replies = await Promise.all(secrets.map((secret, n) => ask(n > 0, small.model, conversation(12, secret))));
  assert.deepEqual(
    replies.map(({ text }) => text),
    secrets,
  );
});

test("without the read tools, nothing mentions them", async () => {
  const toolless = (body: any) => (body.tools ? refusal(400, "This model does not support tools.") : "ok");
  for (const [options, more, tries] of [
    [{ readTools: false }, {}, 1],
    [{}, { toolChoice: "none" }, 1],
    [{}, {}, 2],
  ] as const) {
    const { model, requests } = modelThat(toolless);
    await ask(false, fitted(model, { contextWindow: LIMIT, ...options }).model, conversation(10), {
      tools: {},
      ...more,
    });
    assert.equal(requests.length, tries);
    assert.doesNotMatch(JSON.stringify(requests.at(-1)), /thread_read|thread_search/);
  }
});

test("an overflow is retried once, inside a stream too, and no other error is", async () => {
  const overflow = "Your input exceeds the context window of this model.";
  for (const [reply, tries] of [
    [() => refusal(400, overflow), 2],
    [() => events({ error: { message: overflow } }), 2],
    [() => refusal(429, "Slow down."), 1],
  ] as const) {
    const { model, requests } = modelThat(reply);
    await assert.rejects(ask(true, fitted(model).model, conversation(10)));
    assert.equal(requests.length, tries);
    assert.equal(tokensOf(requests.at(-1)) < tokensOf(requests[0]), tries === 2);
  }
});

test("a model that reads for ever is made to answer", async () => {
  const { model, requests } = modelThat((body) => (body.tools.length > 1 ? { thread_read: { item_id: 2 } } : "enough"));
  assert.equal((await ask(false, fitted(model, { contextWindow: LIMIT }).model, conversation(10))).text, "enough");
  assert.equal(requests.length, 9);
});

test("a program that ends leaves no thread behind", async () => {
  const project = randomUUID();
  const program = `
    import { createClient } from "handoff-client";
    import { handoffMiddleware } from "handoff-client/ai-sdk";
    const [client, project] = [createClient(), process.argv[1]];
    const params = { prompt: [{ role: "user", content: "international ".repeat(1_000) }] };
    const model = { modelId: "gpt-4o", doGenerate: async () => ({ content: [] }) };
    await handoffMiddleware({ project, contextWindow: 4_000 }).wrapGenerate({ params, model });
    for await (const _ of client.listThreads({ project })) console.log("kept");`;
  const options = { env: { ...process.env, HANDOFF_SERVER: given.server }, timeout: 120_000 };
  const ended = await promisify(execFile)(process.execPath, ["--input-type=module", "-e", program, project], options);
  assert.deepEqual([ended.stdout, await all(client.listThreads({ project }))], ["kept\n", []]);
});

test("with no server, the original prompt goes through with a warning", async () => {
  const { model, requests } = modelThat(() => "ok");
  const small = fitted(model, { contextWindow: 4_000, client: createClient({ server: given.closed, retries: 0 }) });
  await ask(false, model, conversation(4));
  assert.equal((await ask(false, small.model, conversation(4))).text, "ok");
  assert.deepEqual(requests[1], requests[0]);
  assert.match(small.logged.join(), /warning.*SERVER_UNAVAILABLE/);
});

test("with redact, a secret is hidden whether or not the prompt fits, and a failure is thrown", async () => {
  const secret = `ghp_${randomUUID().replaceAll("-", "")}Zq7K`;
  for (const turns of [5, 50]) {
    const provider = modelThat(searching);
    const { model, close } = fitted(provider.model, { redact: true, contextWindow: LIMIT });
    await ask(false, model, conversation(turns, `7391 ${secret}`), { system: `Use ${secret}.` });
    const sent = JSON.stringify(provider.requests);
    assert.ok(!sent.includes(secret) && sent.includes("vault code 7391 [REDACTED:github-pat:"));
    assert.equal(sent.includes("thread_search"), turns === 50);
    await close();
  }
  const provider = modelThat(searching);
  const broken = { ...client, prepareContext: () => Promise.reject(new Error("out of order")) };
  const { model } = fitted(provider.model, { redact: true, client: broken });
  await assert.rejects(ask(false, model, [{ role: "user", content: secret }]), /out of order/);
  assert.equal(provider.requests.length, 0);
});
