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

export function hasLongNumber(value: unknown): boolean {
  if (typeof value === "bigint" || value instanceof LosslessNumber) return true;
  return typeof value === "object" && value !== null && Object.values(value).some(hasLongNumber);
}

export function writeExactly(value: unknown): string {
  return stringify(value, (_, item) => plain(item)) ?? "null";
}

/** JSON would write each of these as `{}`. */
function plain(value: unknown): unknown {
  if (value instanceof Map) return Object.fromEntries(value);
  if (value instanceof Set) return [...value];
  return value instanceof Error ? String(value) : value;
}

/** As protobuf writes a duration. */
export function duration(milliseconds: number | undefined): string | undefined {
  if (milliseconds === undefined) return undefined;
  if (!Number.isFinite(milliseconds))
    throw new TypeError(`a time is a number of milliseconds, and not ${milliseconds}`);
  return `${(milliseconds / 1000).toFixed(3)}s`;
}

/** As protobuf writes a timestamp. */
export function timestamp(time: Date | undefined): string | undefined {
  if (time !== undefined && !(time instanceof Date))
    throw new TypeError(`a point in time is a Date, and not ${JSON.stringify(time)}`);
  return time?.toISOString();
}

/** US dollars in millionths. To the runner zero means no cap, so no amount may round to that. */
export function micros(dollars: number | undefined): string | undefined {
  if (dollars === undefined) return undefined;
  if (!(dollars >= 1e-6 && dollars <= 1e9))
    throw new RangeError(`maxCost is a number of US dollars above zero, and not ${dollars}`);
  return Math.round(dollars * 1e6).toString();
}
