// Refusals and failures, each with Fermata's reason.

import type * as wire from "./wire.js";

/** Programs branch on `reason`, such as SESSION_BUSY, and people read `message`. */
export class FermataError extends Error {
  override name = "FermataError";

  constructor(
    readonly code: string,
    readonly reason: string,
    message: string,
    options?: ErrorOptions,
  ) {
    super(message, options);
  }

  /** Whether the same request may succeed later. If it was a write, it may have landed. */
  get isTransient(): boolean {
    return this.code === "unavailable" || this.code === "resource_exhausted";
  }
}

/** A run failed, hit a limit or was cancelled. `finished` has its last text and its usage. */
export class RunError extends FermataError {
  override name = "RunError";

  constructor(readonly finished: wire.RunFinished) {
    // For a call through a gateway, the reason is its outcome, such as OUTCOME_DENIED.
    const { reason, message } = isFailedCall(finished)
      ? { reason: finished.outcome, message: finished.text }
      : (finished.error ?? { reason: "CANCELLED", message: "the run was cancelled" });
    super("aborted", reason, message);
  }
}

export function isFailedCall({ outcome = "OUTCOME_UNSPECIFIED" }: wire.RunFinished): boolean {
  return outcome !== "OUTCOME_UNSPECIFIED" && outcome !== "OUTCOME_OK";
}

export function unreachable(message: string, cause?: unknown): FermataError {
  return new FermataError("unavailable", "RUNNER_UNREACHABLE", message, { cause });
}

export function hasReason(error: unknown, reason: string): boolean {
  return error instanceof FermataError && error.reason === reason;
}

export function explain(error: unknown): string {
  return error instanceof Error ? error.message : String(error);
}

export type Log = (message: string, error?: unknown) => void;

export const warn: Log = (message, error) => console.warn(`fermata: ${message}`, ...(error ? [error] : []));
