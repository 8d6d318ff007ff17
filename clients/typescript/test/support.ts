/** tests/clients/test_typescript.py starts the servers, and names them in the environment. No client is closed. */

import { type Client, createClient } from "handoff-client";

export const given: {
  server: string;
  /** Each loses its first answer. */
  lossy: string[];
  silent: string;
  closed: string;
  /** A server with TLS and keys. */
  guarded: { server: string; key: string; tls: string };
  socket: string;
  providers: string;
  rpcs: string[];
  folder: string;
} = JSON.parse(process.env.CLIENT_TEST!);

export { createClient };
export const client = createClient({ server: given.server });
export const target = { model: "gpt-4o", format: "openai-chat" };
export const user = (content: string) => ({ role: "user", content });
export const assistant = (content: string) => ({ role: "assistant", content });

export async function threadOf(...messages: unknown[]): Promise<string> {
  const { threadId } = await client.createThread({});
  await client.record({ threadId, messages });
  return threadId;
}

export async function all<T>(source: AsyncIterable<T>): Promise<T[]> {
  const elements = [];
  for await (const element of source) elements.push(element);
  return elements;
}

export async function texts(threadId: string, through: Client = client): Promise<string[]> {
  return (await all(through.listItems({ threadId, pageSize: 2 }))).map((item) => item.text);
}
