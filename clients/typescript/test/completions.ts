import assert from "node:assert/strict";
import { test } from "node:test";
import Anthropic from "@anthropic-ai/sdk";
import { generateText } from "ai";
import { modelThat, refusal } from "./provider.js";
import { assistant, client, target, texts, threadOf, user } from "./support.js";

const failure = (status: number, message: string, headers = {}) =>
  Anthropic.APIError.generate(status, { error: { message } }, undefined, new Headers(headers));
const targets = ["first", "second", "third"].map((model) => ({ model, format: "openai-chat" }));
const longThread = () =>
  threadOf(...Array.from({ length: 20 }, (_, n) => (n % 2 ? assistant : user)(`${n} word `.repeat(150))));

test("one call switches, shrinks, reports and records", async () => {
  const [threadId, sent] = [await longThread(), [] as string[]];
  const reply = { choices: [{ message: assistant("Done.") }], usage: { prompt_tokens: 1_500, completion_tokens: 2 } };
  const done = await client.complete({ threadId, targets, userText: "Go." }, async ({ model }, payload) => {
    sent.push(model);
    if (model === "first") throw failure(429, "Slow down.", { "retry-after": "7" });
    if (payload.messages.length > 20) throw failure(400, "prompt is too long: 7000 tokens > 4096 maximum");
    return reply;
  });
  assert.deepEqual([sent, done.target, done.response], [["first", "second", "second"], targets[1], reply]);
  assert.deepEqual(
    done.skipped.map((one) => [one.target, one.retryAfterSeconds]),
    [[targets[0], 7]],
  );
  assert.deepEqual((await texts(threadId)).slice(20), ["Go.", "Done."]);
  const next = await client.prepareContext({ threadId, target: targets[1] });
  assert.notDeepEqual(next.details.budget!.calibration, done.context.details.budget!.calibration);
});

test("a wrong request stops at once, the last target's error is thrown, and nothing is stored", async () => {
  for (const [error, tries] of [
    [failure(400, "Unknown field."), 1],
    [failure(529, "Overloaded"), 3],
    [failure(400, "prompt is too long"), 6],
  ] as const) {
    const threadId = await longThread();
    let sent = 0;
    const send = () => ((sent += 1), Promise.reject(error));
    await assert.rejects(client.complete({ threadId, targets, userText: "Go." }, send), (thrown) => thrown === error);
    assert.deepEqual([sent, (await texts(threadId)).length], [tries, 20]);
  }
});

test("a reply may be text, and one that cannot be stored is not lost", async () => {
  const threadId = await threadOf(user("Hello."));
  await assert.rejects(
    client.complete({ threadId, targets }, () => ({ odd: 1 })),
    { response: { odd: 1 } },
  );
  await client.complete({ threadId, targets }, () => "Hi.");
  assert.deepEqual(await texts(threadId), ["Hello.", "Hi."]);
  await assert.rejects(
    client.complete({ threadId, targets: [] }, () => ""),
    { name: "InvalidRequestError" },
  );
});

test("the AI SDK's retry error is a switch, and a refusal if every try was one", async () => {
  for (const [statuses, refused] of [
    [[429, 429], true],
    [[500, 429], false],
  ] as const) {
    const left = [...statuses];
    const { model } = modelThat(() => refusal(left.shift()!, "No.", { "retry-after-ms": "1" }));
    const request = { threadId: await threadOf(user("Hello.")), target: { ...target, providerThreadId: "a" } };
    const error = await client
      .handOff(request, () => generateText({ model, prompt: "Hi", maxRetries: 1 }))
      .catch((e) => e);
    const verdict = await client.classifyError({ error: new Error("The step failed.", { cause: error }) });
    assert.deepEqual([error.name, verdict.switch, verdict.retryAfterSeconds], ["AI_RetryError", true, 0.001]);
    const next = await client.handOff(request, () => "sent").catch(({ reason }) => reason);
    assert.equal(next, refused ? "sent" : "DELIVERY_UNCERTAIN");
  }
});

test("a body or a broken connection is judged, and a wrong argument shape is an error", async () => {
  assert.ok((await client.classifyError({ error: { error: { type: "overloaded_error" } } })).switch);
  assert.ok((await client.classifyError({ error: new Anthropic.APIConnectionError({}) })).switch);
  const loose = client as any;
  const error = failure(429, "Slow down.");
  const wrong = [[], ["Overloaded"], ["Overloaded", 529], [error], [{}], [{ message: "Overloaded", status: 529 }]];
  for (const given of [...wrong, [{ error }, 429], [{ error, status: "429" }], [{ error: 429 }]]) {
    await assert.rejects(loose.classifyError(...given), { name: "InvalidRequestError" });
  }
  const context = await client.prepareContext({ threadId: await threadOf(user("Hello.")), target });
  for (const given of [[context, error], [{ context }], [{ context: context.payload, error }]]) {
    await assert.rejects(loose.reportOverflow(...given), { name: "InvalidRequestError" });
  }
  await assert.rejects(loose.reportUsage(context, {}), { name: "InvalidRequestError" });
});
