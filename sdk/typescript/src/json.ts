// JSON in which every number keeps all its digits.

import { isInteger, isSafeNumber, LosslessNumber, parse, stringify } from "lossless-json";

/** What a `number` would round becomes a `bigint` or, if it is a fraction, a `LosslessNumber`. */
export function parseExactly(json: string): Record<string, unknown> {
  const read = (digits: string) => {
    if (isInteger(digits)) return Number.isSafeInteger(Number(digits)) ? Number(digits) : BigInt(digits);
    return isSafeNumber(digits) ? Number(digits) : new LosslessNumber(digits);
  };
  return parse(json, null, read) as Record<string, unknown>;
}

export function writeExactly(value: unknown): string {
  return stringify(value) ?? "null";
}

/** As protobuf writes a duration. */
export function duration(milliseconds: number | undefined): string | undefined {
  return milliseconds === undefined ? undefined : `${(milliseconds / 1000).toFixed(3)}s`;
}
