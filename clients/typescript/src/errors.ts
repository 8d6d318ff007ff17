/** What a failed call throws. The class gives the kind of failure, and `reason` the exact one. */
export class HandoffError extends Error {
  /** From `complete`: the provider's response, if it came and storing it failed. */
  declare response?: unknown;

  constructor(
    /** Stable, such as "BUDGET_TOO_SMALL". */
    readonly reason: string,
    message: string,
    /** The message's variable values. */
    readonly metadata: Record<string, string> = {},
  ) {
    super(`${reason}: ${message}`);
    this.name = new.target.name;
  }
}

/** The request is wrong as it stands. */
export class InvalidRequestError extends HandoffError {}

/** Something that the request names does not exist. */
export class NotFoundError extends HandoffError {}

/** The request is sound, and the thread or the server is not in a state to take it. */
export class StateError extends HandoffError {}

/** The key or token is missing, wrong, or not good for this. */
export class AccessError extends HandoffError {}

/** A limit on size, rate or storage was reached. */
export class LimitError extends HandoffError {}

/** The server or its store stayed out of reach through every retry. */
export class UnavailableError extends HandoffError {}

/** No answer came in time. A write may still have been stored. */
export class DeadlineError extends HandoffError {}
