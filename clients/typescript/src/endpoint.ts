/** Where the server is and how to reach it, by the same variables and the same rule as the `handoff` command. */

import { readFileSync } from "node:fs";
import { invalid } from "./status.js";

const LOCAL = /^(localhost|127(\.\d+){3}|\[::1\]):\d+$/i;

/** Nothing leaves this machine in the clear, unless the caller says so. */
export function endpoint(server?: string, tls?: boolean | string): { baseUrl: string; ca?: Buffer; path?: string } {
  const address = (server || process.env.HANDOFF_SERVER || "127.0.0.1:7420").trim();
  const path = /^unix:(?:\/\/)?(.+)/.exec(address)?.[1];
  const insecure = ["true", "yes", "on", "1"].includes(process.env.HANDOFF_INSECURE?.trim().toLowerCase() ?? "");
  tls ??= process.env.HANDOFF_TLS_CA_FILE || !(insecure || path || LOCAL.test(address));
  const baseUrl = `${tls === false ? "http" : "https"}://${path ? "localhost" : address}`;
  if (!path && (/[/@]/.test(address) || !URL.canParse(baseUrl))) {
    throw invalid("give the server as HOST:PORT or unix:PATH, not as a URL");
  }
  return { baseUrl, path, ca: typeof tls === "string" ? readFileSync(tls) : undefined };
}
