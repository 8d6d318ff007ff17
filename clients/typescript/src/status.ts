/** Turning a gRPC status into an error. */

import { BinaryReader } from "@bufbuild/protobuf/wire";
import { Code, ConnectError } from "@connectrpc/connect";
import * as errors from "./errors.js";

const CLASSES: Partial<Record<Code, typeof errors.HandoffError>> = {
  [Code.InvalidArgument]: errors.InvalidRequestError,
  [Code.NotFound]: errors.NotFoundError,
  [Code.FailedPrecondition]: errors.StateError,
  [Code.AlreadyExists]: errors.StateError,
  [Code.Aborted]: errors.StateError,
  [Code.Unauthenticated]: errors.AccessError,
  [Code.PermissionDenied]: errors.AccessError,
  [Code.ResourceExhausted]: errors.LimitError,
  [Code.Unavailable]: errors.UnavailableError,
  [Code.DeadlineExceeded]: errors.DeadlineError,
};

export function errorOf(failure: unknown): errors.HandoffError {
  const { code, details, metadata, rawMessage } = ConnectError.from(failure);
  const kind = CLASSES[code] ?? errors.HandoffError;
  for (const detail of details) {
    if ("type" in detail && detail.type === "google.rpc.ErrorInfo") {
      const entries = fields(detail.value, 3).map((entry) => [text(entry, 1), text(entry, 2)]);
      return new kind(text(detail.value, 1), rawMessage, Object.fromEntries(entries));
    }
  }
  // Connect gives a broken connection one of many codes. What they share is that no server sent a status.
  if (code === Code.Unavailable || (code !== Code.DeadlineExceeded && !metadata.has("grpc-status"))) {
    const advice = `check the address and \`tls\`, and that the server runs (${rawMessage})`;
    return new errors.UnavailableError("SERVER_UNAVAILABLE", advice);
  }
  if (code === Code.ResourceExhausted && rawMessage.includes("larger than max")) {
    const advice = `the request is too large for one call: send less, or record it first (${rawMessage})`;
    return new kind("LIMIT_EXCEEDED", advice);
  }
  return new kind(Code[code].replace(/\B[A-Z]/g, "_$&").toUpperCase(), rawMessage);
}

export function invalid(message: string): errors.HandoffError {
  return new errors.InvalidRequestError("INVALID_ARGUMENT", message);
}

/** The values of one length-delimited field. ErrorInfo has no others, which spares a dependency for its schema. */
function fields(message: Uint8Array, wanted: number): Uint8Array[] {
  const reader = new BinaryReader(message);
  const values = [];
  while (reader.pos < reader.len) {
    const [number, type] = reader.tag();
    if (number === wanted) values.push(reader.bytes());
    else reader.skip(type);
  }
  return values;
}

function text(message: Uint8Array, number: number): string {
  return new TextDecoder().decode(fields(message, number)[0]);
}
